"""The words with which a reply marks, hedges, denies or corrects an answer, in each language.

Replies often mix languages, so the readers look for the words of all of them at once. A word that
means something else in another language is therefore left out, or given with its neighbours.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LanguageWords:
    """Each text is a regular expression. The comments give English examples."""

    answer: str  # answer, correct option
    verb: str = ""  # is, would be
    either: str  # or, maybe
    also: str = ""  # and
    filler: str = ""  # it, the, equal to: what may lie between "or" or "not" and an answer
    not_before: str = ""  # not
    not_after: str = ""  # is wrong
    doubt: str = ""  # I don't think
    wrong: str = ""  # wrong, as said of an answer that follows
    correction: str = ""  # no, wait
    between: str = ""
    up_to: str = ""  # to, as in a range
    concludes: str = ""  # therefore, I choose
    praise: str = ""  # is correct
    option: str = ""
    unsure: str = ""  # I don't know
    yes: str = ""
    no: str = ""
    percent: str = ""
    rate: str = ""  # chance, interest: what may be given in percent
    common: str = ""  # No pattern, but a list of the words by which the language is told.
    has_spaces: bool = True
    decimal_comma: bool = False
    thousands_point: bool = False


ENGLISH = LanguageWords(
    answer=r"answers?(?: to (?:the|this|your) \w+)?|(?:correct|right|best) (?:option|choice)s?",
    verb="is|are|would be|should be|must be",
    either=r"or|and/or|maybe|perhaps|possibly|alternatively|otherwise|vs\.?"
    r"|(?:but |though )?it (?:could|might|may) (?:also|be)",
    also="and|as well as",
    filler="be|equal|to|exactly|just|think|it|is|it['’]s|even|else|could|might|the|final|correct"
    "|about|around|more|likely|rather|have",
    not_before="not|[a-z]{2,6}n['’]t|cannot|never|neither|nor|rather than|instead of|other than"
    "|except|anything but|(?:greater|less|more|fewer) than",
    not_after="(?:is|are|was|would be) (?:wrong|incorrect)|(?:is|are)(?: not|n['’]t)"
    "|can(?:not|['’]t) be",
    doubt="(?:not|[a-z]{2,6}n['’]t|never) (?:think|believe|say|sure|mean|true)(?: that| if)?"
    "|doubt(?: that)?|whether",
    wrong="wrong|incorrect",
    correction="no,? wait|wait,? no|i meant?|correction(?=:)|scratch that|i take that back"
    "|my mistake|i (?:made (?:a|an) (?:mistake|error|slip)|mis(?:counted|calculated|read)"
    "|was wrong)|actually,? (?:no|it(?:['’]s| is| should be))"
    "|(?:that|this)(?:['’]s| is| was) (?:wrong|incorrect|not right|not correct|a mistake)",
    between="between",
    up_to="to",
    concludes="therefore|so|thus|hence|choose|chose|pick|select|go(?:ing)? with|say|guess"
    "|leaves|leaving|answer|choice is|conclusion",
    praise="(?:is|are|would be|seems?|looks?)(?: (?:all|both|clearly|therefore|the|my))*"
    " (?:correct|right|best|true|answers?|only|one|most)|fits|matches|it is",
    option="options?|choices?|letter|alternative",
    unsure="i (?:don['’]?t|do not) know",
    yes="yes",
    no="no",
    percent="per ?cent(?:ages?)?|pct",
    rate="rate|chances?|probability|likelihood|likely|share|proportion|margin|return|interest"
    "|increase|decrease|growth|change|discount|markup|yield|efficiency|concentration|accuracy"
    "|inflation|humidity|tax|grade|score|error|roi|apr|cagr",
    common="the answer what how many and are there with each that it has she",
)
DUTCH = LanguageWords(
    answer="(?:eind)?antwoord",
    verb="is|luidt|zijn",
    either="ofwel|misschien|of misschien",  # For "of" alone, see `with_dutch_or`.
    also="en",
    filler="het|is|gelijk|aan",
    not_before="niet|geen|(?:meer|minder) dan",
    not_after="is (?:het )?(?:niet|fout|onjuist)|klopt niet",
    doubt="(?:denk|geloof) niet",
    wrong="foute?|verkeerde?",
    correction="nee,? wacht|wacht,? nee|correctie(?=:)|dat (?:is fout|klopt niet)",
    between="tussen",
    up_to="tot",
    concludes="dus|daarom|kies",
    praise="is (?:juist|correct|goed)",
    option="optie",
    unsure="ik weet het niet",
    yes="ja",
    no="nee",
    percent="procent",
    rate="kans|rente",
    common="het antwoord een zijn niet hoeveel wat heeft dus zij ik misschien",
    decimal_comma=True,
    thousands_point=True,
)
LANGUAGES = (
    ENGLISH,
    DUTCH,
    LanguageWords(  # German
        answer="(?:end)?antwort(?:en)?|richtige option",
        verb="ist|lautet|sind|lauten|wäre",
        either="oder|vielleicht|eventuell|möglicherweise",
        also="und|sowie",
        filler="es|ist|sind|die|auch|doch|gleich|genau|etwa",
        not_before="nicht|keine?|weder|statt|anstatt|(?:mehr|weniger) als",
        not_after="(?:ist|sind|wäre) (?:es )?(?:nicht|falsch)|stimmt nicht|kann (?:es )?nicht",
        doubt="(?:glaube|denke) nicht|bezweifle",
        wrong="falsche",
        correction="nein,? (?:warte|moment)|(?:warte|moment),? nein|korrektur(?=:)|mein fehler"
        "|das (?:ist|war) falsch|das stimmt nicht|ich habe mich (?:verrechnet|geirrt)",
        between="zwischen",
        up_to="bis",
        concludes="also|daher|deshalb|somit|wähle|sondern|richtig",
        praise="(?:ist|sind) (?:die )?(?:richtige?|korrekte?)|stimmt",
        option="möglichkeit",
        unsure="ich wei(?:ß|ss) (?:es )?nicht",
        yes="ja",
        no="nein",
        percent=r"prozent\w*",
        rate="wahrscheinlichkeit|anteil|zinssatz|rabatt",
        common="ist sind antwort und wie viel viele der das nicht ein eine beträgt kostet lautet",
        decimal_comma=True,
        thousands_point=True,
    ),
    LanguageWords(  # French
        answer="réponses?(?: (?:finale|correctes?))?",
        verb="est|sont|serait",
        either="ou|peut-être|soit",
        also="et",
        filler="bien|alors|la|c['’]est|égale?|à|être",
        not_before="pas|ni|au lieu de|(?:plus|moins) de",
        not_after="n['’]est pas|est (?:faux|fausse|incorrecte?)",
        doubt="ne (?:pense|crois) pas|doute",
        wrong="mauvaise",
        correction="non,? attende[sz]|(?:attends|attendez),? non|non,? attends|c['’]est faux"
        "|je me suis trompée?",
        between="entre",
        up_to="à",
        concludes="donc|ainsi|choisis|mais",
        praise="est (?:la )?(?:bonne|correcte?|juste)",
        option="choix",
        unsure="je ne sais pas",
        yes="oui",
        no="non",
        percent="pour ?cent(?:age)?s?",
        rate="taux|probabilité",
        common="est réponse combien les des une sont quel quelle donc",
        decimal_comma=True,
    ),
    LanguageWords(  # Spanish
        answer="respuestas?(?: (?:final|correctas?))?|opción correcta",
        verb="es|son|sería",
        either="o|ó|quizás?|tal vez",
        also="y",
        filler="bien|la|es|igual|ser",
        not_before="no (?:es|son|será|sería|hay|puede)|ni|en (?:vez|lugar) de|(?:más|menos) de",
        not_after="no es|es (?:incorrect[oa]|fals[oa])",
        doubt="no (?:creo|pienso)|dudo",
        correction="no,? espera|espera,? no|corrección(?=:)|me equivoqué|eso es incorrecto",
        between="entre",
        concludes="tanto|entonces|elijo|sino",
        praise="es (?:la )?correct[oa]",
        option="opción",
        unsure="no (?:lo )?s[ée]",
        yes="s[íi]",
        percent="por ?ciento|porcentaje",
        rate="tasa|probabilidad|descuento",
        common="respuesta cuánto cuántos cuántas cuál los las hay tiene cuesta",
        thousands_point=True,
    ),
    LanguageWords(  # Portuguese
        answer="respostas?(?: (?:final|corretas?|certa))?|(?:alternativa|opção) correta",
        verb="é|são|seria",
        either="ou|talvez",
        also="e",
        filler="é|são|a|igual|pode|ser|seja",
        not_before="não|nem|em vez de|(?:mais|menos) de",
        not_after="não é|(?:está|é) (?:errad|incorret)[oa]",
        doubt="não (?:acho|creio|acredito)|duvido",
        correction="não,? esper[ae]|esper[ae],? não|correção(?=:)|errei|isso está errado",
        between="entre",
        up_to="até",
        concludes="portanto|logo|então|escolho",
        praise="(?:é|está) (?:a )?(?:corret|cert)[oa]",
        option="opção|alternativa|letra",
        unsure="(?:eu )?não sei",
        yes="sim",
        no="não",
        percent="por ?cento|p[oe]rcentagem|percentual",
        rate="taxa|probabilidade|desconto",
        common="resposta quanto quantos quantas é são não uma tem custa",
        decimal_comma=True,
        thousands_point=True,
    ),
    LanguageWords(  # Italian
        answer="rispost[ae](?: (?:finale|corrett[ae]|giusta|esatta))?",
        verb="è|sono|sarebbe",
        either="o|oppure|forse",
        also="e",
        filler="è|sono|la|uguale|può|essere",
        not_before="non|né|invece di|(?:più|meno) di",
        not_after="non è|è (?:sbagliat|errat)[oa]",
        doubt="non (?:credo|penso)|dubito",
        correction="no,? aspetta|aspetta,? no|correzione(?=:)|ho sbagliato|anzi",
        between="tra|fra",
        concludes="quindi|dunque|scelgo",
        praise="è (?:quella |la )?(?:corrett|giust)[oa]",
        option="opzione",
        unsure="non (?:lo )?so",
        yes="sì",
        percent="per ?cento|percentuale",
        rate="tasso|probabilità|sconto",
        common="risposta quanti quante è sono gli della quindi",
        decimal_comma=True,
        thousands_point=True,
    ),
    LanguageWords(  # Russian
        answer="ответы?|правильный вариант",
        verb="равен|будет|это",
        either="или|либо|возможно|может(?: быть)?",
        also="и",
        filler="же|это|рав(?:но|ен|на)|будет|может|быть",
        not_before="не|ни|вместо|(?:больше|меньше)(?:,? чем)?",
        not_after="(?:[—–-] )?(?:это )?(?:не ?верн|не ?правильн)\\w+|не (?:является|подходит)",
        doubt="не (?:думаю|уверена?)|сомневаюсь",
        wrong="неверный|неправильный",
        correction="нет,? (?:подожди(?:те)?|стоп)|(?:подожди(?:те)?|стоп),? нет|исправление(?=:)"
        "|я ошиб(?:ся|лась)|это неверно",
        between="между",
        up_to="до",
        concludes="значит|следовательно|поэтому|итак|выбираю",
        praise="(?:[—–-] )?(?:верн|правильн)\\w+",
        option="вариант",
        unsure="(?:я )?не знаю",
        yes="да",
        no="нет",
        percent=r"процент\w*",
        rate="вероятность|ставка|доля",
        common="ответ сколько это и в на не равно будет всего",
        decimal_comma=True,
    ),
    LanguageWords(  # Ukrainian
        answer="відповідь",
        either="або|чи|можливо",
        also="та|і",
        filler="дорівнює",
        between="між",
        unsure="(?:я )?не знаю",
        yes="так",
        no="ні",
        percent=r"відсот\w+",
    ),
    LanguageWords(  # Polish
        answer="odpowiedź",
        verb="to|brzmi",
        either="lub|albo|czy|może",
        also="oraz",
        filler="jest|wynosi|to",
        not_before="nie",
        not_after="(?:to )?nie jest|jest błędn[ae]",
        between="(?:po)?między",
        unsure="nie wiem",
        yes="tak",
        no="nie",
        percent=r"procent\w*",
        common="odpowiedź jest ile wynosi się",
        decimal_comma=True,
    ),
    LanguageWords(  # Czech
        answer="odpověď",
        verb="je",
        either="nebo|možná",
        not_before="není|nikoliv?",
        not_after="není",
        between="mezi",
        unsure="nevím",
        yes="ano",
        common="odpověď kolik jsou",
        decimal_comma=True,
    ),
    LanguageWords(  # Swedish, Danish and Norwegian
        answer="svar(?:et)?",
        verb="är|er",
        either="eller|kanske|måske|kanskje",
        also="och|og",
        not_before="inte|ikke",
        not_after="(?:är|er) (?:inte|ikke|fel|feil|forkert)",
        between="mell(?:an|em|om)",
        no="ne[ij]",
        common="svar svaret är och hur många hvor mange",
        decimal_comma=True,
    ),
    LanguageWords(  # Turkish
        answer="cevap|yanıt",
        either="veya|ya da|yahut|belki",
        also="ve",
        not_after=r"değil\w*|yanlış\w*",
        unsure="bilmiyorum",
        yes="evet",
        no="hayır",
        percent=r"yüzde\w*",
        common="cevap yanıt kaç kaçtır tane",
        decimal_comma=True,
        thousands_point=True,
    ),
    LanguageWords(  # Indonesian and Malay
        answer="jawa[bp]an(?:nya)?(?: akhir| yang benar)?",
        verb="adalah|ialah",
        either="atau|mungkin",
        also="dan",
        not_before="bukan(?:lah)?",
        not_after="salah|bukan",
        between="antara",
        up_to="sampai|hingga",
        unsure="(?:saya )?tidak tahu",
        yes="ya",
        no="tidak",
        percent="persen(?:tase)?",
        common="jawaban jawabannya adalah berapa yang",
        decimal_comma=True,
        thousands_point=True,
    ),
    LanguageWords(  # Vietnamese
        answer="đáp (?:án|số)(?: đúng)?|câu trả lời",
        verb="là",
        either="hoặc|hay là",
        also="và",
        filler="là",
        not_before="không phải",
        unsure="tôi không biết",
        percent="phần trăm",
        common="đáp là nhiêu của",
        decimal_comma=True,
        thousands_point=True,
    ),
    LanguageWords(
        answer="απάντηση", verb="είναι", either="ή|ίσως", not_before="δεν είναι|όχι"
    ),  # Greek
    LanguageWords(answer="ה?תשובה", verb="היא", either="או|אולי", not_before="לא|אינה"),  # Hebrew
    LanguageWords(  # Arabic and Persian
        answer="(?:ال)?(?:[إا]جابة|جواب)(?: (?:الصحيحة?|النهائية?))?|پاسخ",
        verb="هي|هو",
        either="[أا]و|[أا]م|ربما|یا|شاید",
        also="و",
        not_before="و?ليست?",
        not_after="نیست|خطأ",
        between="بين|بین",
        unsure="لا [أا]ع(?:رف|لم)",
        yes="نعم|بله",
        no="لا|خیر",
        percent="بالم[ئا]+ة|المئوية|درصد",
    ),
    LanguageWords(  # Hindi
        answer="उत्तर|जवाब",
        verb="है",
        either="या|अथवा|शायद",
        also="और",
        not_after="नहीं|गलत",
        unsure="मुझे नहीं पता",
        yes="हाँ|हां",
        no="नहीं",
        percent="प्रतिशत",
    ),
    LanguageWords(  # Chinese
        answer="答案|正[确確][选選][项項]|(?<![回解问])答(?=[:：])",
        verb="(?:就|[应應][该該]?)?[是为為]|[选選]",
        either="或[者许許]?|[还還]是|也[许許]|也?可能",
        also="和|与|與|以?及",
        filler="是|等[于於]",
        not_before="不(?:可能|[会會]|[应應][该該])?(?:是|等[于於]|[为為]|[选選])|[并並]非|排除"
        "|大[于於]|小[于於]",
        not_after="是?(?:不[对對是]|不正[确確]|[错錯])",
        doubt="不(?:[认認][为為]|[觉覺]得|[确確]定)",
        wrong="[错錯][误誤]的?",
        correction="不[对對](?=[,，。.!！ ])|更正|我?[算弄搞][错錯]了|我[错錯]了",
        between="介[于於]",
        up_to="到|至",
        concludes="所以|因此|故|[选選][择擇]?|而是",
        praise="(?:[选選]?[项項])?是?(?:正[确確]|[对對]的)",
        option="[选選][项項]",
        unsure="我?不知道",
        yes="是的?|[对對]",
        no="否|不是|不[对對]",
        percent="百分",
        rate="率|比例|[浓濃]度",
        has_spaces=False,
    ),
    LanguageWords(  # Japanese
        answer="答え|正解|解答|回答",
        verb="は",
        either="また[はわ]|又は|もしくは|あるいは|それとも|か(?![らもな月])",
        also="と|および",
        not_after="で[はわ]?(?:ありません|な[いく])|じゃ(?:な[いく]|ありません)"
        "|は(?:間違|誤り|不正解|違)",
        wrong="不",
        correction="訂正|間違えました|いや(?=[,、])",
        up_to="から",
        concludes="したがって|よって|つまり",
        praise="が正(?:解|しい)|を選",
        option="選択肢",
        unsure="(?:わ|分)かりません",
        yes="はい",
        no="いいえ",
        percent="パーセント",
        rate="割合",
        has_spaces=False,
    ),
    LanguageWords(  # Korean
        answer="정답|(?<![가-힣])답",
        verb="은",
        either="또는|혹은|아니면|이?거나|이?나(?= )",
        also="와|과|및|그리고",
        not_after="[이가은는]? ?(?:아[닙닌님닐]|아니(?!면)|틀[렸린립]|오답)",
        correction="정정|틀렸습니다|아니(?=,)",
        up_to="에서",
        concludes="따라서|그러므로",
        praise="[이가] (?:정답|맞)",
        unsure="(?:잘 )?모르겠(?:습니다|어요)",
        yes="예|네",
        no="아니[요오]",
        percent="퍼센트|백분율",
        rate="확률|비율",
        has_spaces=False,
    ),
    LanguageWords(  # Thai
        answer="คำตอบ", verb="คือ", either="หรือ", also="และ", not_before="ไม่ใช่", has_spaces=False
    ),
)

Words = Callable[[LanguageWords], str]


def whole_words(pattern: str) -> str:
    """`pattern`, where no letter adjoins it."""
    return rf"(?<![^\W\d_])(?:{pattern})(?![^\W\d_])"


def in_any_language(words: Words) -> str:
    """A pattern for the `words` of every language, as whole words where those have spaces."""
    spaced = [words(each) for each in LANGUAGES if each.has_spaces and words(each)]
    unspaced = [words(each) for each in LANGUAGES if not each.has_spaces and words(each)]
    return "(?:" + "|".join([whole_words("|".join(spaced)), *unspaced]) + ")"


OR = in_any_language(lambda language: language.either)
AND = in_any_language(lambda language: language.also)
NOT_BEFORE = in_any_language(lambda language: language.not_before)
NOT_AFTER = in_any_language(lambda language: language.not_after)
FILLER = in_any_language(lambda language: language.filler)
OPTION = in_any_language(lambda language: language.option)
VERB = in_any_language(lambda language: language.verb)
_SAMPLE = 2000
_WORD = re.compile(r"[^\W\d_]+")
_OF_BETWEEN_ANSWERS = re.compile(r"\b[Oo]f [-\d$€\\]")


def language_of(text: str) -> LanguageWords:
    """The one with most of its common words in the start of `text`. English wins a tie."""
    words = set(_WORD.findall(text[:_SAMPLE].lower()))
    return max(LANGUAGES, key=lambda language: len(words.intersection(language.common.split())))


def with_dutch_or(text: str, prompt: str) -> str:
    """Dutch for "or" is "of", so "3 of 4" is a hedge only in Dutch. Positions are kept."""
    if not _OF_BETWEEN_ANSWERS.search(text):
        return text
    ending = text[-_SAMPLE // 2 :]
    if DUTCH in (language_of(ending), language_of(f"{ending} {prompt}")):
        return re.sub(r"\b([Oo])f\b", r"\1r", text)
    return text
