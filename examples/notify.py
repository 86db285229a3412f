#!/usr/bin/env python3
"""A command for --notify, which posts each verdict to a chat's webhook or sends it as mail.

rankwatch run --notify "notify.py --webhook $WEBHOOK_URL" -- python train.py
rankwatch run --notify "notify.py --mail-to you@example.org --smtp localhost:25" -- python train.py
"""

import argparse
import html
import json
import shlex
import smtplib
import sys
import urllib.request
from email.message import EmailMessage
from typing import Any

TIMEOUT_SECONDS = 20


def subject_and_text(report: dict[str, Any]) -> tuple[str, str]:
    run, verdict = report["run"], report["verdict"]
    job = f"job {run['job_id']}" if run["job_id"] else run["directory"].rsplit("/", 1)[-1]
    lines = [
        verdict["summary"],
        verdict["advice"],
        f"Command: {shlex.join(run['command'])}",
        f"Time: {run['notified_at']}",
        f"Report: {run['report']} on {run['host']}",
    ]
    outcome = "no fault" if verdict["class"] == "none" else verdict["class"]
    return " ".join(f"rankwatch: {outcome} in {job}".split()), "\n".join(line for line in lines if line)


def post(url: str, text: str) -> None:
    # Slack and Mattermost read <...> as a link or a mention, and a job's error may contain anything.
    body = json.dumps({"text": html.escape(text, quote=False)}).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS).close()


def send_mail(server: str, address: str, subject: str, text: str) -> None:
    message = EmailMessage()
    message["From"] = message["To"] = address
    message["Subject"] = subject
    message.set_content(text)
    with smtplib.SMTP(server, timeout=TIMEOUT_SECONDS) as connection:
        connection.send_message(message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--webhook", metavar="URL")
    parser.add_argument("--mail-to", metavar="ADDRESS")
    parser.add_argument("--smtp", metavar="HOST[:PORT]", default="localhost")
    args = parser.parse_args()
    if not args.webhook and not args.mail_to:
        parser.error("give --webhook or --mail-to")
    subject, text = subject_and_text(json.load(sys.stdin))
    if args.webhook:
        post(args.webhook, f"{subject}\n{text}")
    if args.mail_to:
        send_mail(args.smtp, args.mail_to, subject, text)


if __name__ == "__main__":
    main()
