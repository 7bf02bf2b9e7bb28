"""The folder of compiled files."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from stridewise.backends.emulators.cuda import cache


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("STRIDEWISE_CACHE_DIR", str(tmp_path / "cache"))


def fetch(inputs, text):
    """Like the dynamic loader, it reads only the start of the file, and notices no damage."""

    def load(path):
        return path.read_bytes().partition(b"\0")[0].decode()

    return cache.load_cached(inputs, ".txt", lambda path: path.write_text(f"{text}\0"), load)


def test_only_the_same_inputs_reuse_an_entry():
    assert fetch(["a", "b"], "first.") == "first."
    assert fetch(["a", "b"], "second.") == "first."
    assert fetch(["ab"], "third.") == "third."


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[:3],
        lambda stored: stored[:-1],
        lambda stored: b"F" + stored[1:],
    ],
    ids=["empty", "cut short", "last byte lost", "one byte changed"],
)
def test_damaged_entry_is_rebuilt(damage):
    fetch(["a"], "first.")
    (entry,) = cache.cache_folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert fetch(["a"], "second.") == "second."
    assert fetch(["a"], "third.") == "second."


def test_a_full_folder_is_survived_and_left_clean(monkeypatch):
    def no_space(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", no_space)
    assert fetch(["a"], "first.") == "first."
    assert not list(cache.cache_folder().iterdir())


def test_works_without_a_usable_folder(tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    assert fetch(["a"], "first.") == "first."


def test_concurrent_users_never_see_half_an_entry():
    size = 1 << 20

    def use(number):
        return cache.load_cached(
            [str(number // 8)],
            ".bin",
            lambda path: path.write_bytes(bytes(size)),
            lambda path: path.stat().st_size,
        )

    with ThreadPoolExecutor(8) as pool:
        assert min(pool.map(use, range(128))) >= size


def test_least_recently_used_entries_are_evicted():
    for name in "abc":
        fetch([name], "old.")
    for entry in cache.cache_folder().iterdir():
        os.utime(entry, (0, 0))
    fetch(["b"], "unused.")
    cache.evict_oldest(cache.cache_folder(), 4096)
    assert [fetch([name], "new.") for name in "abc"] == ["new.", "old.", "new."]


def test_eviction_happens_by_itself(monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 10 * 4096)
    for count in range(1, 2000):
        fetch([str(count)], "text.")
        if len(os.listdir(cache.cache_folder())) == 10 < count:
            return
    pytest.fail("the folder only ever grew")


def test_folder_follows_the_environment(monkeypatch, tmp_path):
    assert cache.cache_folder().parent == tmp_path / "cache"
    monkeypatch.delenv("STRIDEWISE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.cache_folder().parent == tmp_path / "stridewise"
