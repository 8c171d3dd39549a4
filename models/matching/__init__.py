"""Match stories with fact-checked claims: text similarity, stance, and the rules that decide."""
