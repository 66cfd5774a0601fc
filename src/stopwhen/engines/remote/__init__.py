"""Any server with OpenAI's API as an engine. The rules run here, on its stream."""
