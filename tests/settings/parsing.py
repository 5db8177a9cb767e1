from respot.settings.exec import ExecSettings, add_arguments, parse_arguments
from respot.settings.flags import Parser, from_values


def settings_from(words):
    """As `respot exec` reads them."""
    add_arguments(parser := Parser(prog="respot exec"))
    return from_values(ExecSettings, vars(parse_arguments(parser, words)))
