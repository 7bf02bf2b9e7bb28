"""The headlines of the causes of failure."""

from stridewise.report.causes import causes_in


def headlines(*messages):
    error = {"outcome": "error", "symptom": "RuntimeError", "stage": "build"}
    failures = [error | {"name": message, "lines": [message]} for message in messages]
    entry = {"backend": "b", "family": "windows", "property": "fold", "failures": failures}
    return [cause.headline for cause in causes_in([entry])]


def test_short_message_is_shown_whole():
    assert headlines("no kernel for fold") == ["error in build: RuntimeError: no kernel for fold"]


def test_long_message_is_cut_even_if_it_is_one_word():
    (headline,) = headlines("x" * 1000)
    assert len(headline) < 200
    assert headline.endswith("xxx ...")


def test_long_messages_keep_the_words_that_tell_them_apart():
    opening, ending = "Export failed. " + "Please read the manual. " * 20, " is missing." + " Sorry." * 50
    fold, unfold, _ = headlines(f"{opening}col2im{ending}", f"{opening}im2col{ending}", "Another error")
    assert max(len(fold), len(unfold)) < 200
    assert fold.startswith("error in build: RuntimeError: Export failed.")
    assert "col2im is missing" in fold
    assert "im2col is missing" in unfold
