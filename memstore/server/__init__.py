"""`memstore serve`: the HTTP API and the page. Only `tokens` can be imported without the server extra."""
