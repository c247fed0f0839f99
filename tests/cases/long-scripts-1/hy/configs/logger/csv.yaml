csv:
  name: vit_run
