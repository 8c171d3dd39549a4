"""Print the API's OpenAPI document, from which the extension's types are generated. It needs no server."""

import json

from threadcred.services.api.app import create_app
from threadcred.stream.database import connect

print(json.dumps(create_app(connect("postgresql://"), None).openapi()))
