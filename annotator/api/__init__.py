"""The REST API. Each operation calls the function that the matching page calls."""
