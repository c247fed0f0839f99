"""The models of step time and of runtime from history: fitting them, and answering from them."""
