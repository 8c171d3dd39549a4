"""Synthetic posts about one fictional claim."""

CLAIM = "BREAKING: The Harbour Street bridge has collapsed and 12 people are dead"
COPY = "BREAKING: The Harbour Street bridge has collapsed and 12 people are dead https://t.example/a"
PARAPHRASE = "Twelve people killed as bridge on Harbour Street falls down"
DEBUNK = "Reports that the Harbour Street bridge has collapsed and 12 people are dead are false"
UNRELATED = "The library on Mill Lane will open on Sundays from next month"
