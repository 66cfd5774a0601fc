"""Changes to a JSON value that leave it JSON, and mostly in the shape that its reader expects."""

import copy
from collections import defaultdict

ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 7, 0.5, -0.0, 1e308, 1e-320, 2**31, 2**63, -(2**64), 10**400),
    *(
        float("inf"),
        float("nan"),
        "",
        " ",
        "\n",
        "0",
        "a",
        "é😀",
        "\0",
        "\ud83d",
        "\ude00",
        "a" * 300,
    ),
    *('{"a": 1e999}', '{"a": "\\ud83d"}', "[" * 2000, "9" * 5000),
    *([], {}, [[]], [{}], [None], [""], [1], {"": {}}, {"\ud83d": 1}, {"type": []}),
]


class Mutator:
    """Takes its keys and values from the seeds, which so serve as a dictionary.

    Args:
        mutate_bytes: libFuzzer's own mutator, for the inside of strings.
    """

    def __init__(self, seeds, mutate_bytes):
        self.mutate_bytes = mutate_bytes
        self.values_by_key = defaultdict(list)
        self.neighbours_by_key = defaultdict(list)
        self.members = []
        for holder, key, name in places(seeds):
            self.values_by_key[name].append(holder[key])
            if isinstance(holder, dict):
                self.members.append((key, holder[key]))
                self.neighbours_by_key[key] += holder.items()

    def mutate(self, value, random):
        for _ in range(random.choice([1, 1, 2, 3])):
            if found := list(places(value)):
                self.change(*random.choice(found), random)
            else:
                value = dict([copy.deepcopy(random.choice(self.members))])
        return value

    def change(self, holder, key, name, random):
        old, (other_key, other) = holder[key], random.choice(self.members)
        alike = random.choice(self.values_by_key.get(name) or [other])
        match random.choice(["odd", "odd", "alike", "add", "add", "drop", "other", "edit", "edit"]):
            case "odd":
                holder[key] = copy.deepcopy(random.choice(ODD_VALUES))
            case "add" if isinstance(holder, list):
                holder.insert(
                    key + random.randint(0, 1), copy.deepcopy(random.choice([old, alike]))
                )
            case "add":
                key, value = random.choice(self.neighbours_by_key.get(key) or self.members)
                holder[key] = copy.deepcopy(value)
            case "drop":
                del holder[key]
            case "other":
                holder[key] = copy.deepcopy(random.choice([other, [old], {other_key: old}]))
            case "edit" if isinstance(old, str):
                data = old.encode(errors="replace")
                holder[key] = self.mutate_bytes(data, len(data) + 16).decode(errors="ignore")
            case "edit" if isinstance(old, dict):
                old[random.choice([other_key] * 9 + ["\ud83d"])] = copy.deepcopy(other)
            case _:
                holder[key] = copy.deepcopy(alike)


def places(value, name=""):
    """Each place inside a value: its holder, its key or index there, and a name for its role."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            inner = key if isinstance(value, dict) else f"{name}[]"
            yield value, key, inner
            yield from places(value[key], inner)
