"""When the chunks of a speech would come, on machines of any pace."""

FRAME = 0.08


def arrivals(pace, segments, *, prefill=0.3, overhead=0.0, start=0.0):
    """(time, seconds) for segments of so many frames. A chunk costs `overhead` frames more."""
    chunks, now = [], start
    for frames in segments:
        now, size = now + prefill, 0
        while frames:
            size = min(size + 1, 8, frames)
            now, frames = now + pace * FRAME * (size + overhead), frames - size
            chunks.append((now, size * FRAME))
    return chunks


def duration(chunks):
    return sum(seconds for _, seconds in chunks)


def least_start(chunks):
    """With hindsight."""
    return max(now - duration(chunks[:i]) for i, (now, _) in enumerate(chunks))
