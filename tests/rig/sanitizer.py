"""Compares `chanbox debug sanitize` with nagents on generated tool arguments: `sanitizer.py target/release/chanbox`.

Both must produce the same summary. chanbox must also redact the credentials of
its own platforms, which nagents does not. Credential-like strings are generated at run time.
"""

import argparse
import json
import random
import string
import subprocess
import sys
from typing import Any
from urllib.parse import quote, quote_plus

from nagents.channels import sanitize_channel_tool_arguments

NON_SECRET_VALUES = [
    "README.md",
    "python -m pytest -q",
    "src/main.rs",
    "git log --oneline",
    "café 日本語 🙂",
    "50% done",
    "a+b=c",
    "https://example.com/a?b=1",
    "ann@example.com",
    "12:30",
    "task-list",
    "risk-assessment",
    "",
    "é" * 80,
    "x" * 81,
    "two\nlines",
    "tab\there",
    "a%0Ab",
    "a%250Ab",
    "zero\u200bwidth",
    "no\u00a0break",
    "C:\\Users\\ann",
    "%ff",
]
KEYS = [
    "path",
    "query",
    "command",
    "start_line",
    "url",
    "name",
    "items",
    "keyboard",
    "a.b-c",
    "_x",
    "api_key",
    "Password",
    "text",
    "headers",
    "env",
    "user_pin",
    "sessionId",
    "has space",
    "9lives",
    "é",
    "k" * 65,
]
PREFIXES = [
    "sk-",
    "ghp_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xapp-",
    "hf_",
    "npm_",
    "whsec_",
    "sk_live_",
    "AIza",
    "ya29.",
]
CREDENTIAL_TEMPLATES = [
    "Bearer {}",
    "basic {}",
    "https://ann:{}@example.com",
    "password={}",
    "X-Amz-Signature: {}",
    "run --token {}",
    "curl -u ann:{} host",
    "?key={}",
    "'client_secret': '{}'",
    "eyJhbGc.eyJzdWI.{}",
    "123456789:{}",
]


def generate_token(rng: random.Random, length: int) -> str:
    return "".join(rng.choices(string.ascii_letters + string.digits, k=length))


def generate_credential(rng: random.Random) -> str:
    tail = generate_token(rng, rng.randint(20, 28))
    text = rng.choice(PREFIXES) + tail if rng.random() < 0.5 else rng.choice(CREDENTIAL_TEMPLATES).format(tail)
    for _ in range(rng.choice([0, 0, 1, 2])):
        text = rng.choice([quote, quote_plus])(text, safe="")
    return rng.choice(["", "", "see ", "x="]) + text


def generate_value(rng: random.Random, depth: int) -> Any:
    kind = rng.random()
    if kind < 0.25 and depth < 6:
        size = rng.choice([0, 1, 2, 3, 3, 17 if depth < 2 else 2])
        return (
            generate_arguments(rng, depth + 1, size)
            if kind < 0.15
            else [generate_value(rng, depth + 1) for _ in range(size)]
        )
    if kind < 0.45:
        return generate_credential(rng)
    return rng.choice(NON_SECRET_VALUES if kind < 0.85 else [None, True, False, 0, -20, 2**63 - 1, 1.5])


def generate_arguments(rng: random.Random, depth: int, size: int) -> dict[str, Any]:
    return {rng.choice(KEYS) if size < 10 else f"k{i}": generate_value(rng, depth) for i in range(size)}


def generate_platform_credentials(rng: random.Random) -> list[str]:
    return [
        f"MT{generate_token(rng, 22)}.{generate_token(rng, 6)}.{generate_token(rng, 38)}",
        f"syt_YW5u_{generate_token(rng, 20)}_{generate_token(rng, 6)}",
        "https://hooks.slack.com/" + f"services/T0000000/B0000000/{generate_token(rng, 24)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chanbox")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=5000)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    inputs = [generate_arguments(rng, 0, rng.choice([1, 2, 3, 5, 18])) for _ in range(args.count)]
    cases = [(case, sanitize_channel_tool_arguments(case)) for case in inputs]
    # nagents applies the 4096-byte limit to escaped, spaced JSON. Other encodings are valid, so skip that boundary.
    cases = [(case, summary) for case, summary in cases if summary != {"[truncated]": True}]
    cases += [({"query": text}, {"query": "[redacted]"}) for text in generate_platform_credentials(rng)]
    lines = "".join(json.dumps(case) + "\n" for case, _ in cases)
    result = subprocess.run(
        [args.chanbox, "debug", "sanitize"], input=lines, stdout=subprocess.PIPE, encoding="utf-8", check=True
    )
    outputs = [json.loads(line) for line in result.stdout.rstrip("\n").split("\n")]
    mismatches = [(*case, actual) for case, actual in zip(cases, outputs, strict=True) if actual != case[1]]
    for case, expected, actual in sorted(mismatches, key=lambda mismatch: len(str(mismatch)))[:5]:
        print(f"input    {case}\nexpected {expected}\ngot      {actual}\n")
    print(f"{len(cases) - len(mismatches)} passed, {len(mismatches)} failed")
    sys.exit(bool(mismatches))


if __name__ == "__main__":
    main()
