"""The folder that is put on PYTHONPATH. It holds nothing that could hide a module of the user's."""
