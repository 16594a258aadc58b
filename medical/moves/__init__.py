"""What a move is: the rules, what each role is shown, what it writes, and what is a foul. No model or file here."""
