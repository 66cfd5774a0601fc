import gc

from stopwhen.transcript import Alternatives, Logprob, TokenSpan, Transcript


def transcript_of(*tokens, start=""):
    """Each token's id is its place."""
    transcript = Transcript()
    transcript.append(start)
    for number, text in enumerate(tokens):
        transcript.append(text, [number], [Logprob(text, text.encode(), -1.0)])
    return transcript


def test_tokens_are_handed_over_once_and_only_when_all_their_text_is_safe():
    transcript = transcript_of("ab", "cd", "e")
    assert (transcript.take(3)[0], transcript.boundary(3)) == ([0], 2)
    assert (transcript.take(4)[0], transcript.boundary(4)) == ([1], 4)
    assert transcript.take()[0] == [2]
    assert transcript.take() == ([], [])


def test_the_first_bytes_of_a_character_wait_for_it_and_are_cut_with_it():
    transcript = transcript_of("a", "", "🦊")
    assert transcript.take(1)[0] == [0]
    transcript.truncate(1)
    assert (transcript.text, transcript.take()[0]) == ("a", [])


def test_a_token_that_a_cut_divides_is_reported_for_its_first_part_but_not_continued_from():
    transcript = transcript_of("ab", "cd", start="> ")
    transcript.truncate(5)
    ids, logprobs = transcript.take()
    assert (transcript.text, ids) == ("> abc", [0, 1])
    assert [each.token for each in logprobs] == ["ab", "c"]
    assert transcript.spans() == [TokenSpan(2, 4, [0])]


def test_inserted_text_divides_the_spans():
    transcript = transcript_of("a", "b", "")
    transcript.append("</think>")
    transcript.append("c", [7])
    assert transcript.spans() == [TokenSpan(0, 2, [0, 1]), TokenSpan(10, 11, [7])]


def test_tokens_that_came_together_are_told_apart_by_their_logprobs():
    transcript = Transcript()
    transcript.append("aé", [1, 2, 3], [Logprob("", b, -1.0) for b in (b"a", b"\xc3", b"\xa9")])
    assert [transcript.take(offset)[0] for offset in (1, 2)] == [[1], [2, 3]]


def test_packed_alternatives_read_as_the_list_that_they_stand_for():
    rows = [("a", b"a", -0.1, 7), ("\ud83d", b"\xff", -9999.0, None)]
    top, plain = Alternatives(rows), [Logprob(*row) for row in rows]
    assert (list(top), len(top), top[1], top[:1]) == (plain, 2, plain[1], plain[:1])
    assert top == plain == Alternatives(rows) == top
    assert not any(isinstance(each, Logprob | list) for each in gc.get_referents(top))
