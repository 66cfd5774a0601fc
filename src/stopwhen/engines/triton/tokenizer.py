"""A Hugging Face tokenizer and what comes with it: the chat template and the model's context."""

from __future__ import annotations

from pathlib import Path

from stopwhen.errors import ModelError
from stopwhen.models.hub import Repository
from stopwhen.vocabulary import Vocabulary, read_json

_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
)


class HubTokenizer(Vocabulary):
    """The tokenizer in a folder or a repository of the hub. No weights are fetched.

    Attributes:
        chat_template: Its Jinja text, if it has one.
        context: The most tokens that the model was made for, if its files say.
    """

    def __init__(self, source: str) -> None:
        folder = Path(source).expanduser()
        try:
            if not folder.exists():
                folder = Repository(source).download(_FILES)
            elif folder.is_file():
                folder = folder.parent
            super().__init__(folder)
            self.with_additions("")  # This loads the tokenizer, or says why it cannot.
        except ModelError as error:
            error.param = "tokenizer"
            raise

        template = self.settings.get("chat_template")
        if (path := folder / "chat_template.jinja").is_file():
            template = path.read_text(encoding="utf-8")
        elif isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        self.chat_template: str | None = template

        config = read_json(folder / "config.json")
        config = config.get("text_config") or config
        lengths = [config.get("max_position_embeddings"), config.get("n_positions")]
        lengths.append(self.settings.get("model_max_length"))  # It is 1e30 where there is none.
        self.context: int | None = next((int(n) for n in lengths if n and n < 2**31), None)
