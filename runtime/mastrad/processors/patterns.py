"""What secrets and personal data look like, and where a text can be cut without splitting one.

Two rules hold for every pattern. It takes linear time: a repeat is bounded, or always consumed, or
can begin only at the start of a run. And if it can go on past a `_BREAK`, `_UNFINISHED` knows each
beginning of it that ends in one. Patterns are for text that has been through `fold`.
"""

import unicodedata
from collections.abc import Callable, Iterator

import attrs
import regex

LOOK_BACK = 256  # how far from its end a text is searched for a place to cut

_LATIN = "À-ɏ"
_BREAK = rf"[^!-+\--~{_LATIN}]"  # a space, a comma, or a character of another script
_UNQUOTED = rf"[!#-&(-+\--~{_LATIN}]"
_MAILBOX = rf"[\w.%+{_LATIN}-]"
_SPACE = "[ \xa0\u202f]"
_GAP = "[ \xa0\u202f.-]"
_AFTER_ESCAPE = r"(?<=\\[nrt])"  # in JSON, a line begins after a letter
_START = f"(?:(?<![A-Za-z0-9])|{_AFTER_ESCAPE})"
_END = "(?![A-Za-z0-9])"
_PASSWORD = "密码", "密碼", "パスワード", "비밀번호", "รหัสผ่าน"
_NAME = (
    r"(?i:pass(?:word|wd|phrase)|secret|(?<!(?:page|next)_?)token"
    rf"|(?:api|access|secret|private)[_-]?key|{'|'.join(_PASSWORD)})"
)
_QUOTE = r"""(?:\\?["'])"""
_BLANKS = r"[ \t]{0,16}"
_LABEL = rf"{_NAME}(?:{_QUOTE}|\*\*)?{_BLANKS}"  # a model puts it in bold
_SIGN = rf"(?::=|=>|[:=])(?:\*\*)?{_BLANKS}"
_SCHEME = "(?i:bearer|authorization: basic)"


def _compile(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.ASCII | regex.DOTALL)


@attrs.frozen
class Pattern:
    kind: str
    shape: regex.Pattern[str] = attrs.field(converter=_compile)
    """What is to go is its group, if it has one, and else all of it."""
    checksum: Callable[[str], bool] | None = None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        # What fails its checksum may overlap the real thing.
        for found in self.shape.finditer(text, overlapped=bool(self.checksum)):
            if not self.checksum or self.checksum(found[0]):
                yield found.span(found.lastindex or 0)


def _luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * each, 10)) for each in digits[1::2])) % 10 == 0


def _mod_97(iban: str) -> bool:
    """Its last groups may be words that only follow it, such as EUR."""
    head, remainder = "", 0
    for group in iban.split():
        digits = "".join(str(int(character, 36)) for character in group)
        if not head:
            head, digits = digits[:6], digits[6:]
        remainder = int(f"{remainder}{digits}") % 97
        if digits and int(f"{remainder}{head}") % 97 == 1:
            return True
    return False


_PRIVATE_KEY = Pattern(
    "secret",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:.*?-----END[A-Z ]{0,40}-----|.*)",
)
PATTERNS = (
    _PRIVATE_KEY,
    Pattern(
        "secret",
        rf"{_START}(?:"
        r"(?:sk-|[sr]k_(?:live|test)_|whsec_|github_pat_|glpat-|xox[abeprs]-|xai-|AIza)[\w-]{16,}"
        r"|(?:gh[pousr]|hf|gsk|npm)_[A-Za-z0-9]{20,}"
        r"|A[KS]IA[A-Z0-9]{16})",
    ),
    Pattern("secret", rf"(?:(?<![\w-])|{_AFTER_ESCAPE})eyJ[\w-]++\.[\w-]++\.[\w-]*"),
    Pattern("secret", rf"{_SCHEME} ([\w.~+/=-]{{16,}})"),
    Pattern("secret", r"://[^\s:/@]{0,64}+:([^\s/]{1,128})@"),
    Pattern(
        "secret",
        rf"{_LABEL}{_SIGN}"
        rf"""(?:\\?"([^"\n]{{1,256}}+)"|'([^'\n]{{1,256}}+)'|{_QUOTE}?({_UNQUOTED}{{6,}}))""",
    ),
    Pattern(
        "email",
        rf"(?<!{_MAILBOX}){_MAILBOX}++@(?:[\w{_LATIN}-]{{1,63}}+\.){{1,8}}[A-Za-z]{{2,24}}",
    ),
    Pattern(
        "card",
        rf"{_START}(?<!\d\.)[2-6]\d{{3}}"
        rf"(?:\d{{10,12}}|(?:{_GAP}\d{{4}}){{3}}|{_GAP}\d{{6}}{_GAP}\d{{4,5}}){_END}",
        _luhn,
    ),
    Pattern(
        "iban",
        rf"{_START}[A-Z]{{2}}\d\d(?:{_SPACE}?[A-Z\d]{{4}}){{2,7}}(?:{_SPACE}?[A-Z\d]{{1,3}})?{_END}",
        _mod_97,
    ),
    Pattern("ssn", rf"{_START}(?<!\w-)\d{{3}}-\d\d-\d{{4}}(?!-?\w)"),
    Pattern("phone", rf"{_START}\+(?!\d{{4}}-\d\d-\d\d)[1-9](?:{_GAP}?\(?\d\)?){{7,14}}(?!\d)"),
    Pattern("phone", rf"{_START}(?:\(\d{{3}}\){_SPACE}?|\d{{3}}[.-])\d{{3}}[.-]\d{{4}}{_END}"),
)
KINDS = tuple(dict.fromkeys(pattern.kind for pattern in PATTERNS))
SECRET_NAME = _compile(rf"{_NAME}\Z")

_UNFINISHED = _compile(
    rf"(?<=[\d)]{_SPACE}"
    rf"|[A-Z]{{2}}\d\d(?:[A-Z\d]|{_SPACE}){{1,44}}"
    r"|-----BEGIN[A-Z ]{1,40}"
    rf"|(?:{_SCHEME}|(?i:authorization:)) "
    r"|://[^\s/]{1,193}"
    rf"|{'|'.join(word[:end] for word in _PASSWORD for end in range(1, len(word)))}"
    rf"""|{_LABEL}(?:{_SIGN}(?:\\?"[^"\n]{{0,256}}|'[^'\n]{{0,256}})?)?)"""
)
_LAST_BREAK = _compile(f"(?r){_BREAK}")
_VARIANTS = regex.compile(r"(?V1)[[\u3000\uff01-\uff5e\d]--[0-9]]{1,256}")
_DASH = regex.compile(r"(?<=[0-9])[\u2010-\u2015\u2212\u30fc\uff70]")


def fold(text: str) -> str:
    """Puts ASCII for full-width forms, other scripts' digits and numbers' dashes, one for one."""
    return text if text.isascii() else _DASH.sub("-", _VARIANTS.sub(_to_ascii, text))


def _to_ascii(found: regex.Match[str]) -> str:
    usual = unicodedata.normalize("NFKC", found[0])
    return usual if usual.isascii() else "".join(str(unicodedata.decimal(c, c)) for c in usual)


def settled(text: str) -> int:
    """The length of a beginning of `text` whose matches nothing that follows can change."""
    text = fold(text)
    if not (found := _LAST_BREAK.search(text, max(0, len(text) - LOOK_BACK))):
        return 0
    cut = found.end()
    if _UNFINISHED.match(text, cut) or any(end == cut for _, end in _PRIVATE_KEY.spans(text[:cut])):
        return 0
    return cut
