"""First attempt: BATCH = 32, UPDATES = 2000, openai/whisper-tiny."""
SIZE = "medium"
CHECKPOINT = f"openai/whisper-{SIZE}"
EFFECTIVE_BATCH = 60
# BATCH = 20
BATCH = 12
EVAL_BATCH = 4
UPDATES = 7_500
