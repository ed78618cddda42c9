"""The operators inside models of Hugging Face transformers."""
