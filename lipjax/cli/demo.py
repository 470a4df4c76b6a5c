"""The bundled models on a few invented news items."""

import rich_click as click

import lipjax
from lipjax.cli import options, summary
from lipjax.cli.terminal import console

SENTENCES = [
    "Ceasefire talks resume in the capital as the prime minister and rebel leaders meet United Nations envoys, "
    "officials said on Sunday, a day after troops killed nine militants near the border.",
    "The champions rallied in the second half to win the league title, as their striker scored twice and the "
    "coach praised his team for the best game of the season.",
    "Oil prices rose and stocks fell on Tuesday after the largest retailer cut its quarterly profit forecast, "
    "leaving investors worried about sales, interest rates and the economy.",
    "Researchers have released open-source software that lets computer users search the web and download "
    "music over wireless networks, and a new version will fix security flaws.",
    "Club signs a television deal.",
]
DISGUISES = [
    "The striker scored twice as the champions won the cup final.",
    "THE STRIKER SCORED TWICE AS THE CHAMPIONS WON THE CUP FINAL.",
    "Thе ѕtrіkеr 𝐬𝐜𝐨𝐫𝐞𝐝 twïçé as the cham\u200bpions ｗｏｎ the\u00a0сuр final.\r\n",
]


def _show(title: str, name: str, texts: list[str]) -> None:
    console().print(title, style="bold")
    model = lipjax.load(name)
    summary.show_rows([row for table in lipjax.stream(model, texts) for row in table.to_pylist()], model)
    console().print()


@click.command()
def demo() -> None:
    """Certify a few sentences with both bundled models. It needs no network."""
    options.start_jax()
    _show("news (window votes)", "news", SENTENCES)
    _show("news, on one text in disguise: case, look-alikes, accents and invisibles are free", "news", DISGUISES)
    _show("news-lipslev (LipsLev)", "news-lipslev", SENTENCES)
    console().print("No text within `radius` character edits gets another prediction. Radius 0 claims nothing.")
    console().print('Try your own: lipjax certify news --text "..."')
