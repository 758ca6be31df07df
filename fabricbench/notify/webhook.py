"""Posts to a chat. Standard library only, so that a tick can also say that its wheels did not come."""

import json
import urllib.request

SECONDS = 10
# Slack and Google Chat both make mentions and links of what stands between angle brackets.
_AS_TEXT = str.maketrans("<>", "\u2039\u203a")


def post(url: str, text: str) -> None:
    body = json.dumps({"text": text.translate(_AS_TEXT)}).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json; charset=UTF-8"})
    urllib.request.urlopen(request, timeout=SECONDS).close()
