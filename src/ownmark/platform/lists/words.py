"""What the text of a cell says about it: a heading, a date, a total, a stand-in for a name."""

import re
import unicodedata
from enum import Enum, IntEnum, auto


class Rank(IntEnum):
    """Of a heading over the names. Where a list has several, the lowest is taken."""

    RECIPIENT = auto()
    TO = auto()
    NAME = auto()
    CUSTOMER = auto()
    TRANSLATED = auto()
    EMAIL = auto()


class Shape(Enum):
    EMPTY = auto()
    EMAIL = auto()
    DATE = auto()
    NUMBER = auto()
    BULLETED = auto()
    TEXT = auto()


def _any_of(*choices: str) -> re.Pattern[str]:
    return re.compile("|".join(choices))


# Headings are written as `plain` gives them: in lower case, with no accents and no punctuation.
_PARTY = "(customer|client|reader|licensee|recipient|company)"
_RANKED = {
    Rank.RECIPIENT: _any_of("recipients?"),
    Rank.TO: _any_of("to"),
    Rank.NAME: _any_of("((full|display|complete|legal|your) ?)?names?", "name and surname"),
    Rank.CUSTOMER: _any_of(
        f"{_PARTY}(s| ?(full )?names?)?", f"names? of (the )?{_PARTY}s?", "companies"
    ),
    Rank.TRANSLATED: _any_of(
        "(voller |vollstandiger |kunden|firmen)name|namen|empfanger|destinataires?|destinatarios?",
        "noms?( complet)?|nombres?( completo)?|nome( completo)?|naam|navn|namn|nazwa|jmeno",
        "ad soyad|имя|фио|получатель|姓名|名称|氏名|名前|宛先|성명|الاسم|שם",
    ),
    Rank.EMAIL: _any_of(
        "e ?mails?|(e ?)?mail ?(address(es)?|adresse|id)",
        "adresse (e ?)?mail|courriel|correo( electronico)?",
    ),
}
FIRST_NAME = _any_of(
    "(first|given|fore|christian|f) ?names?|first|vorname|prenom|voornaam|fornavn|fornamn|etunimi",
    "imie|名",
)
LAST_NAME = _any_of(
    "(last|family|sur|l) ?names?|last|nachname|familienname|nom de famille|apellidos?|cognome",
    "sobrenome|apelido|achternaam|etternavn|efternavn|efternamn|sukunimi|nazwisko|фамилия|姓",
)
CUSTOMER = _any_of("(customer|client|reader|licensee|recipient)(s| ?(full )?names?)?")
FROM = _any_of(r"(\w+ )?from|since|start( date)?")

# A cell that is one of these is seldom a name, but does not say that names lie under it.
_OTHER_PARTIES = _any_of(
    "(contact|person|employee|member|partner|user( ?name)?|account|organi[sz]ation|institution)s?",
    "(vendor|supplier|subscriber|attendee|participant|student|guest|reviewer|investor|addressee)s?",
    "(clinic|hospital|director|author|buyer|reseller|distributor|tester)s?|people|who|send to",
    "kunden?|firma|firmen|unternehmen|teilnehmer|mitarbeiter|kontakt|societe|entreprise|clientes?",
    "clienti|empresa|azienda|klant(en)?|bedrijf|nimi|mail|клиент|компания|客户|顧客|会社名?|이름",
)
_OTHER_HEADINGS = _any_of(
    r"id|city|country|address|phone|date|notes?|role|department|status|ort|stadt|ville|column ?\d+",
)
# These say what a recipient is sent, or only count the rows.
_OTHER_DETAILS = _any_of("file( ?name)?|document|subject|title|message|#|no|nr|number")
# A number under one of these belongs to a person, where that of an order does not.
PERSONAL_NUMBER = _any_of(
    rf"({_PARTY} ?|({_OTHER_PARTIES.pattern}) ?)?(id|no|number)|(tele)?phone.*|mobile|.*birth.*"
)
# One of these words in a first line suggests a title or a heading.
_TITLE_WORDS = _any_of(
    "names?|recipients|customers|clients|readers|licensees|contacts|attendees|participants",
    "list|liste|lista|mailing|distribution|e?mails?|address(es)?|firma|kunden?",
    "contact|persons?|people|members|employees|users|subscribers|guests|who|teilnehmer|empfanger",
    "(sur|first|last|user|vor|nach)name|(pre)?noms?|nombres?|nome|naam|navn|namn|destinataires?",
)

_TOTAL = (
    "(grand |sub ?|sous )?totals?|sum|count|average|summe|gesamt(summe|ergebnis)?|insgesamt|anzahl"
    "|zwischensumme|totale|totaal|totalt|suma|somme|razem|yhteensa|итого|всего|合計|合计|总计|小計"
)
_COUNTED = r"(rows?|records?|entries|items?|results?|names|people|recipients|customers|seats)"
_FOOTER = _any_of(
    rf"({_TOTAL})( (of|general|number|count|{_COUNTED}|\d+))*",
    r"(grand |sub ?)totals? .*",
    rf"\d+ {_COUNTED}( \w+){{0,2}}|\d+ (in )?total",
    r"(page|seite) \d+( (of |von )?\d+)?|end( of (the )?(list|report|file))?",
    r"(generated|exported|printed|created|prepared|(last )?updated) (on|by|at|from|with|\d+)\b.*",
    r"(strictly )?confidential( (information|do not)\b.*)?|copyright \d.*",
)
_REMARK = re.compile(r"©|\* ?\w|(notes?|source|nb|ps|total|count) ?:", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"(?i:n/a|n\.a\.|tb[acd]|unknown|undefined|\((blank|empty|none)\)|true|false"
    r"|ditto|dito|idem|do\.|(same|see) (as )?above|as above)"
    r"|NA|NaN|nan|NULL|null|None|none|0|[\W_]+"
)
_YES_OR_NO = _any_of("yes|no|y|n|true|false|ja|nein|oui|non|si")
_QUESTION = re.compile(r"(\S+ ){2,}\S*[?\N{FULLWIDTH QUESTION MARK}]")
_MARKUP = re.compile(r'\[?\{ ?"|<[?!/]|<\w+>')
_FIELD = re.compile(r'(?:- )?"?([\w.;=-]+)"? ?[:=](?!//)')
_FAILED_FORMULA = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])|Err:5\d\d")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")

EMAIL = re.compile(r"(?<![\w.+'-])[\w.+'-]+@[\w-]+(?:\.[\w-]+)+")
BULLET = re.compile(r"(?:[-*•·▪\N{EN DASH}]|(\d{1,7})[.)]) (?=\S)")
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|nov(ember)?|dec(ember)?)\.?"
)
_DAY, _YEAR = "([0-2]?[1-9]|[1-3]0|31)", r"(19|20)\d\d"
_DATE = re.compile(
    rf"({_YEAR}[-/.]{_DAY}[-/.]{_DAY}|{_DAY}[-/.]{_DAY}[-/.]{_YEAR}|{_DAY}/{_DAY}/\d\d"
    rf"|{_DAY}[ -]{_MONTH}([ -](\d\d){{1,2}})?|{_MONTH} ({_DAY},? )?{_YEAR})"
    r"([T ]\d\d?:\d\d.*)?|\d\d?:\d\d(:\d\d)?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+$€£(#]?\d[\d.,()/ %€-]*")
_LONGEST_HEADING = 80


def folded(cell: str) -> str:
    """As --column is compared with a heading."""
    return " ".join(unicodedata.normalize("NFC", cell).casefold().split()).strip(" :")


def plain(cell: str) -> str:
    """Its words. A delimiter stays, so that a line of several headings is never taken for one."""
    text = cell[:_LONGEST_HEADING].casefold()
    if not text.isascii():
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
        text = unicodedata.normalize("NFC", text)
    return " ".join(re.sub(r"[-_.:*()=/]", " ", text).split())


def _heading_words(cell: str) -> str:
    """Less a remark, as in `Name (required)`."""
    return plain(re.sub(r"(?<=\w) ?\([^()]*\)$", "", cell[:_LONGEST_HEADING]))


def rank_of(cell: str) -> Rank | None:
    text = _heading_words(cell)
    return next((rank for rank, each in _RANKED.items() if each.fullmatch(text)), None)


def heads(pattern: re.Pattern[str], cell: str) -> bool:
    return bool(pattern.fullmatch(_heading_words(cell)))


def names_people(cell: str) -> bool:
    """Whether it heads names, or a part of them."""
    return rank_of(cell) is not None or heads(FIRST_NAME, cell) or heads(LAST_NAME, cell)


def names_column(cell: str, wanted: str | None) -> bool:
    """Whether it is the heading that --column gives or, without that, one that is understood."""
    return (
        names_people(cell) if wanted is None else folded(cell) == wanted and not wanted.isdecimal()
    )


def is_heading(cell: str) -> bool:
    """Of any column."""
    return names_party(cell) or heads(_OTHER_HEADINGS, cell)


def names_party(cell: str) -> bool:
    """Whether it heads people or firms, who need not be the recipients."""
    return names_people(cell) or heads(_OTHER_PARTIES, cell)


def is_detail(cell: str) -> bool:
    """Whether it heads what any list of recipients may say of them."""
    return any(
        heads(each, cell) for each in (_OTHER_HEADINGS, _OTHER_DETAILS, PERSONAL_NUMBER, FROM)
    )


def is_yes_or_no(cell: str) -> bool:
    return bool(_YES_OR_NO.fullmatch(plain(cell)))


def key_of(cell: str) -> str | None:
    """`FN`, for `FN:Ann Lee`."""
    return field[1] if (field := _FIELD.match(cell)) else None


def could_be_several(line: str) -> bool:
    """As `Ann Lee, Bob Ray` and `acme, bolt` could, but not `Lee, Ann` or `Acme Tools, Inc.`"""
    parts = [part.split() for part in line.split(",")]
    return len(parts) > 2 or (len(parts) == 2 and (min(map(len, parts)) > 1 or line.islower()))


def has_several_addresses(cell: str) -> bool:
    return "@" in cell and len(set(EMAIL.findall(cell.casefold()))) > 1


def could_be_name(cell: str) -> bool:
    """Whether it is short, and is no title, total or sentence."""
    short = len(cell.split()) <= 4 and shape_of(cell) in (Shape.TEXT, Shape.EMAIL)
    return short and not (
        is_heading(cell) or title_words(cell) or is_footer(cell) or fault_of(cell)
    )


def title_words(cell: str) -> set[str]:
    found = [] if "@" in cell else re.findall(r"\w+", plain(cell))
    return set(filter(_TITLE_WORDS.fullmatch, found))


def is_comment(cell: str) -> bool:
    return cell.startswith("# ")


def is_footer(cell: str) -> bool:
    return bool(_FOOTER.fullmatch(plain(cell).replace(",", "")))


def starts_as_total(cell: str) -> bool:
    """As `Total seats` does, but also `Total Energies`."""
    return bool(re.match(rf"({_TOTAL}|all|overall)\b", plain(cell)))


def subtotal_of(cell: str) -> str | None:
    """`Acme`, for the `Acme Total` that a spreadsheet puts under Acme's rows."""
    before, _, last = plain(cell).rpartition(" ")
    return before if before and re.fullmatch(f"{_TOTAL}|ergebnis", last) else None


def shape_of(cell: str) -> Shape:
    if not cell:
        return Shape.EMPTY
    if BULLET.match(cell):
        return Shape.BULLETED
    if "@" in cell and EMAIL.search(cell):
        return Shape.EMAIL
    if _DATE.fullmatch(cell):
        return Shape.DATE
    return Shape.NUMBER if _NUMBER.fullmatch(cell) else Shape.TEXT


def fault_of(name: str) -> str | None:
    """Why this text cannot be trusted as one recipient's name, and what to do."""
    if _FAILED_FORMULA.fullmatch(name):
        return "is a formula that failed. Repair it, or calculate the workbook and save it again"
    if _PLACEHOLDER.fullmatch(name):
        return "stands in for a name. Fill it in, or delete the row"
    if _ROUNDED.fullmatch(name) or shape_of(name) is Shape.DATE:
        return "is a date or a rounded number. Type the name as text, or choose another --column"
    if "\N{REPLACEMENT CHARACTER}" in name:
        return "has lost a letter. Type it again, and save the list as UTF-8"
    if "\n" in name or "; " in name or has_several_addresses(name):
        return "could be several recipients. Give each a row, with the name on one line"
    if name.count('"') % 2 and '"' in (name[0], name[-1]):
        return "has a quote that is not closed. Close it, or delete it"
    if name.endswith(":") or _REMARK.match(name) or _QUESTION.fullmatch(name):
        return "could be a heading or a remark. Delete the row. Give such a name with --to"
    if _MARKUP.match(name):
        return "is JSON or XML. Export the list as CSV"
    return None


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 100 else f"{cell[:100]}...")
