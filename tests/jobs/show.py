"""Writes what a rank sees to a file of its own in seen/."""

import json
import os
import socket
import sys
import uuid

os.makedirs("seen", exist_ok=True)
with open(f"seen/{uuid.uuid4().hex}", "w") as file:
    json.dump({**os.environ, "argv": sys.argv, "cwd": os.getcwd(), "host": socket.gethostname()}, file)
