"""Reading a source in the background."""

import threading

import pytest

from talkport.runtime.text.inbox import Inbox
from tests.support import wait_until


def test_a_close_in_the_middle_of_a_wait_is_not_undone_when_the_wait_runs_out():
    go_on, read = threading.Event(), []

    def source():
        go_on.wait()
        while True:
            read.append("more")
            yield read[-1]

    inbox = Inbox(source())
    assert inbox.take(give_up=inbox.close) is None  # it closes, and then waits all the same
    go_on.set()
    assert (inbox.is_all_in(20), len(read), inbox.ended) == (True, 1, False)


def test_it_reads_only_so_far_ahead_and_keeps_the_order():
    numbers = iter(range(1, 100))
    inbox = Inbox(numbers, read_ahead=5)
    assert inbox.take() == 1
    wait_until(lambda: numbers.__length_hint__() == 99 - 6)
    assert not inbox.is_all_in(0.1)
    assert numbers.__length_hint__() == 99 - 6
    assert list(iter(inbox.take, None)) == list(range(2, 100))


def test_the_sources_error_comes_after_its_pieces():
    inbox = Inbox(6 // n for n in (2, 0))
    assert inbox.take() == 3
    with pytest.raises(ZeroDivisionError):
        inbox.take()
