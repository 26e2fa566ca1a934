"""Words that hint at what a sentence does. They only raise its rank, so a language that is not here is still kept."""

import re
from functools import cached_property

from memstore.model.spelling import folded

_LETTER = "a-zа-яא-תء-ي"  # of scripts in which a cue must be a whole word


class Cues:
    """Phrases between commas. One that ends in `*` is the start of a word."""

    def __init__(self, listed: str) -> None:
        self._listed = listed

    @cached_property
    def phrases(self) -> list[str]:
        return [folded(cue.strip()) for cue in self._listed.split(",")]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(_pattern, self.phrases)))

    def are_in(self, text: str) -> bool:
        """The text must be `plain`."""
        return bool(self._pattern.search(text))


def _pattern(phrase: str) -> str:
    """It starts with a letter and then looks behind, which lets a search skip ahead."""
    first, rest = re.escape(phrase[0]), re.escape(phrase[1:].rstrip("*"))
    if not re.match(f"[{_LETTER}]", phrase):
        return first + rest
    return f"{first}(?<![{_LETTER}].){rest}" + ("" if phrase.endswith("*") else f"(?![{_LETTER}])")


def plain(text: str) -> str:
    return folded(text).replace("’", "'")


def asks_for_change(text: str) -> bool:
    """The text must be `plain`."""
    return _TO_CHANGE.are_in(text) and _ASKS.are_in(text)


CHANGE = Cues("""
    moved, relocated, switched, switching, changed, replaced, swapped, renamed, rescheduled, postponed, cancelled,
    canceled, quit, stopped, gave up, no longer, anymore, any more, instead, from now on, nowadays, these days,
    correction, scratch that, i meant, my new, our new, i'm now, i am now, we're now, we are now, is now, i now, we now,
    mudé, mudado, mudamos, cambié, cambiado, cambió, ya no, dejé, ahora, mi nuevo, mi nueva, mudei, mudou, agora,
    déménagé, changé, désormais, maintenant, mon nouveau, ma nouvelle, umgezogen, geändert, gewechselt, nicht mehr,
    ab sofort, jetzt, meine neue, mein neuer, trasferito, trasferita, cambiato, non più, adesso, verhuisd, veranderd,
    переехал, переехала, переехали, теперь, больше не, сменил, сменила, 搬家, 搬到, 换了, 换成, 改成, 改为, 不再, 现在,
    引っ越, 引越, 変更, 変わ, 変え, やめ, 今は, 이사, 바꿨, 바뀌, 이제""")
# A question that has one of each asks for a change, and so tells of one.
_ASKS = Cues("""
    can you, could you, would you, will you, can we, could we, can i, could i, please, puede*, podría*, por favor,
    pode*, pouvez, pourriez, peux, können, könnt*, kannst, bitte, puoi, può, potr*, kun je, kunt u, може*, можно,
    пожалуйста, 能, 可以, 请, もらえ, いただけ, くれ, 주세요, 줄래, 주실""")
_TO_CHANGE = Cues("""
    change, update, switch, swap, instead, from now on, in future, going forward, cambi*, actualiz*, atualiz*, mudar,
    alterar, changer, modifier, désormais, ändern, umstellen, ab sofort, künftig, aggiorn*, wijzig*, измен*, поменя*,
    改, 换, 変更, 変え, 바꿔, 변경""")
NEWS = Cues("""
    now, new, actually, update, updated, left, started, since, finally, recently,
    turns out, turned out, became, sold""")
SELF = Cues("""
    i, me, my, we, our, ours, us, mine, mi, mis, yo, soy, tengo, vivo, nuestr*, je, j', mon, ma, mes, nous, notre, ich,
    mein*, mir, mich, wir, uns, unser*, eu, meu, minha, sou, tenho, noss*, io, mio, mia, sono, ho, nostr*, ik, mijn,
    wij, jestem, mam, mój, moja, benim, saya, tôi, я, мой, моя, мои, меня, мне, мы, нас, наш*, أنا, لدي, عندي, אני, שלי,
    मैं, मेर, मुझे, ฉัน, ผม, 我, 私, 僕, うち, 저는, 제가, 나는, 우리""")
WISH = Cues("""
    always, never, only, prefer*, allerg*, remember, going forward, in future, don't, do not, must, siempre, nunca,
    prefier*, alérgi*, sempre, toujours, jamais, immer, nie, niemals, nur, künftig, lieber, mai, altijd, nooit, zawsze,
    nigdy, всегда, никогда, только, аллерг*, 以后, 往后, 一律, 总是, 不要, 过敏, 记住,
    いつも, 必ず, アレルギー, 항상, 절대, 알레르기""")
# With these an agent gives its word, or takes it back. Amends follow an apology.
PROMISE = Cues("""
    i will, i'll, we will, we'll, i've, i have, i'm giving, promis*, guarantee you, owe, sorry, apolog*, afraid,
    voucher, refund*, credit*, promet*, enviaré, daré, le he, te he, lo siento, lamento, disculp*, reembols*, vale de,
    desculp*, vou, je vais, je vous, j'ai, désolé*, rembours*, ich habe, ich werde, wir werden, ich lege, versprech*,
    versproch*, zusage*, zugesagt, entschuldig*, leid, leider, gutschrift, gutschein, erstatt*, dispiace, rimbors*,
    beloof*, обеща*, извин*, сожалению, верн*, 承诺, 答应, 保证, 我会, 我给您, 我给你, 补偿, 退款, 抱歉, 对不起, 約束,
    いたします, 申し訳, 返金, 약속, 드리겠, 죄송, 환불""")
# With these an agent confirms a change, in whatever words the user told it.
AMENDED = Cues("""
    updated, changed, replaced, switched, amended, corrected, actualiz*, atualiz*, cambiad*, alterad*, mis à jour,
    modifi*, geändert, aktualisiert, umgestellt, ersetzt, aggiornat*, bijgewerkt, gewijzigd, обновил*, изменил*,
    更新, 已改, 改为, 改成, 已换, 変更, 변경""")
# What was decided or found, and what was left open.
SETTLED = Cues("""
    decided, decision, agreed, settled on, we chose, root cause, still open, left open, not yet, still need*,
    remains to, decid*, acord*, pendiente, pendente, décid*, convenu, pas encore, entschied*, beschlossen, vereinbart,
    ursache, noch offen, noch nicht, deciso, besloten, решил*, договорил*, пока не, 决定, 決定, 商定, 根本原因, 尚未,
    还没, 決め, 未解決, 결정, 아직""")
