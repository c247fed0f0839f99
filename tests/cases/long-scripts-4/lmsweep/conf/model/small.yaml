name: gpt2
context: 1024
