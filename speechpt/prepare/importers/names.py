"""Tell from the name of a tier, a column, a file or a folder whether it holds the spoken words."""

import re
import unicodedata
from functools import lru_cache

SPEECH, OTHER, LANGUAGE = "speech", "other", "language"

# Whole words, without accents. The first role that any word has counts. The short ones are Toolbox's and FLEx's.
_WORDS = {
    OTHER: r"""transl\w* tradu\w* ue?bersetz\w* vertal\w* terjemah\w* tafsiri перевод\w* \w*(翻译|翻譯|翻訳|번역)\w*
        glos\w* gls? g[en] f[tx][a-z]? free lit literal meaning defin\w* not[ae]s? notiz\w* nt comm?ent\w* komment\w*
        com remar[kq]\w* (be|an)merk\w* observa\w* descri\w* titles? titre topics? summary ref references? segnum id pos
        ps msa morph\w* mb lemma\w* gest\w* gaze actions? noises? events? tones? phones? phonemes? phon syll\w* kan
        signs? karaoke readme licen[cs]e speakers transcribers? hyp hypothes[ie]s pred predict\w* errors report(ed)?
        results? invalid(ated)? rejected discarded excluded""",
    LANGUAGE: """english eng en french francais fra fre fr spanish espanol castellano spa es portugues portuguese por pt
        german deutsch deu russian rus ru indonesian indonesia chinese mandarin zh arabic dutch pisin bislama
        caption""",
    SPEECH: r"""trans[ck]ri\w* trascri\w* trs tx txt te?xte?s? texto orth?\w* utt utts utterances? speech spch spoken
        sentences? phrases? frases? satz (head)?words? wrd wort mots? palabras? interviewe[er]
        (speaker|spk|participant)(\d+|[a-z]) \w*(转写|書き起こし)\w*""",
}
_ROLES = {role: re.compile(unicodedata.normalize("NFKD", "|".join(words.split()))) for role, words in _WORDS.items()}


@lru_cache(maxsize=4096)
def role_of(name: str, abbreviations: bool = True) -> str | None:
    """Return SPEECH, OTHER, LANGUAGE for what is often a translation, or None if the name does not say.

    Without `abbreviations`, a short word such as `mb` or `id` is taken for a language's code.
    """
    if re.match("(utt|spk|reco)2", name):  # Kaldi's maps
        return OTHER
    name = re.sub(r"@.*|(?<=-txt)-.*", "", name)  # a speaker, and FLEx's code for the spoken language
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    name = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    words = re.findall(r"[^\W\d_]+", name) + re.findall(r"[a-z]+\d+", name)
    words += re.findall(r"[a-z]+(?:\d+|[a-z])$", re.sub("[ _-]", "", name))
    words = [word for word in words if abbreviations or len(word) > 3]
    return next((role for role, pattern in _ROLES.items() if any(map(pattern.fullmatch, words))), None)
