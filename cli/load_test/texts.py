"""What the requests say by default."""

# Mostly short, as an assistant's turns are. They keep to the words that the demo voice knows.
MIXED = (
    "Yes, it works.",
    "Thank you very much.",
    "Good morning, can we speak now?",
    "Please call me today, this is a test.",
    "Hello, this is the voice test. Can you call me now?",
    "This is a very small speech model, it works very fast today.",
    "Good morning. Please call five, nine, seven, three. We can test it now.",
    "Thank you, the call works. We can test the model this morning. Please speak now, this is "
    "a test.",
    "Hello world, this is a small speech model. Today we test model six, model eight, model ten. "
    "Can we speak this morning? Please call me, thank you.",
    "Good morning, this is the speech test. We test the voice today, it is a very good voice. Can "
    "you call me now? Please call four, one, two, zero. Yes, you can speak now. The call works, "
    "the model is very fast. Thank you very much.",
)
