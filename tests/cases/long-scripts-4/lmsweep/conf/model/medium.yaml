name: gpt2-medium
context: 768
