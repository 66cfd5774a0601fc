"""stopwhen with rules on, beside llama-server with none."""
