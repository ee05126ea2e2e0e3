"""The lowercase names and abbreviations of months, in seven languages."""

_NAMES_BY_LANGUAGE = (
    "january february march april may june july august september october november december",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
_IRREGULAR_NAMES = {"mrz": 3, "mrt": 3, "juill": 7, "q1": 1, "q2": 4, "q3": 7, "q4": 10}

# A quarter is its first month. `jui` could be `juin` or `juillet`.
MONTH_NUMBERS = _IRREGULAR_NAMES | {
    name[:length]: number
    for names in _NAMES_BY_LANGUAGE
    for number, name in enumerate(names.split(), 1)
    for length in (3, 4, len(name))
    if name[:length] != "jui"
}
MONTH_NAME_PATTERN = "[a-zäçéû]{3,10}"
