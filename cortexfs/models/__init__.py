"""The model gateway, the store of API keys, and the drivers for the providers' API formats."""
