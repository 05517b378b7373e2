"""Decode the backslash trigraphs in which Praat stores the signs that it shows."""

# ruff: noqa: RUF001
import re

# Each is two characters and the sign that they stand for, as Praat 6.1's "Convert to Unicode" gives it.
_TABLE = """
!d¡ "l“ "p″ "r” '1ˈ '2ˌ '^́ 'a' 'p′ +-± +v̟ --– ->→ -^̄ -m− -v̠ ..⋯ .3∴ .c· .fˑ /d∕ 0^̊ 0v̥ 3v̹ 9+ע 9-ʢ
9eʕ :-÷ :^̈ :fː :v̤ <-← <<« <=⇐ <>↔ <_≤ =/≠ =3≡ =>⇒ =~≅ >>» >_≥ ?+א ?-ʡ ?d¿ ?gʔ A"Ä A'Á A;Ą A^Â A`À AeÆ
AlΑ AoÅ At∀ A~Ã B+ב BeΒ C%ץ C'Ć C+צ C,Ç C<Č CiΧ D+ד D-Đ D<Ď DeΔ Dv̻ E"Ë E'É E;Ę E<Ě E^Ê E`È EpΕ Er∃ EtΗ
FIﬁ FLﬂ FiΦ G+ג G<Ǧ G^ʛ GaΓ H+ה I"Ï I'Í I^Î I`Ì IoΙ J+י K%ך K+כ KaΚ L+ל L/Ł LaΛ Lp£ M%ם M+מ MuΜ N%ן N'Ń
N+נ N<Ň N^̆ NuΝ Nv̪ N~Ñ O"Ö O'Ó O.ʘ O/Ø O:Ő O^Ô O`Ò Oeɶ OmΩ OnΟ O|∅ O~Õ P%ף P+פ PiΠ PsΨ Q+ק R+ר R<Ř RoΡ
S'Ś S+ס S<Š SS§ SiΣ T(̘ T)̙ T+ת T<Ť TM™ T^̝ TaΤ TeΘ ThÞ Tt⊥ Tv̞ U"Ü U'Ú U:Ű U^Û U`Ù UoŮ UpΥ Uv̺ V+ו Vr√
W+ש X+ח XiΞ Y"Ÿ Y'Ý Y+ט Y=¥ Z!Ż Z'Ź Z+ז Z<Ž ZeΖ [f[ ]f] ^#⇑ ^9ˁ ^?ˀ ^Gᶭ ^Hʱ ^Mᵚ ^Nᵑ ^Yᶣ ^^̂ ^fᶠ ^gˠ ^hʰ
^jʲ ^lˡ ^mᵐ ^nⁿ ^sˢ ^wʷ ^xˣ ^yʸ ^|↑ _#⇓ _u‿ _|↓ `^̀ a"ä a'á a;ą a^â a_ª a`à abɒ aeæ alα an∧ aoå apʼ asɑ
atɐ ayɒ a~ã b^ɓ bcʙ beβ bfβ bu• c'ć c,ç c/¢ c<č c=⊂ cEֵ ccɕ cfχ ciχ cl♣ cn̚ co© ctɔ cu¤ cv̜ d-đ d.ɖ d<ď
d^ɗ dd∂ deδ dg° dhð di♦ dqּ e"ë e'é e-ɘ e;ę e<ě e=∈ e^ê e`è efɛ epε eq⇔ erɜ etη eu€ f.ɽ f2ϕ f5❀ fdƒ ffɸ
fhɾ fiφ g<ǧ g^ɠ gaγ gcɢ gfɣ gsɡ h-ħ hIִ hOֹ h^ɦ hcʜ he♥ hjɧ hr˞ hsʊ htɥ i"ï i'í i-ɨ i^î i`ì icɪ idɿ in∫
ioι irʅ j-ɟ j^ʄ jcʝ kaκ kbɞ l-ɬ l.ɭ l/ł laλ lcʟ li͡ lzɮ l~ɫ mjɱ mlɰ mtɯ muμ n'ń n.ɳ n<ň ncɴ ngŋ ni∩ njɲ
no¬ nuν nv̯ n~ñ o"ö o'ó o+⊕ o-ɵ o/ø o2ϖ o:ő o^ô o_º o`ò oc∝ oeœ omω onο oo∞ or∨ ox⊗ o~õ pAַ pf☞ piπ psψ
qAָ qUֻ r.ɻ r<ř rcʀ re® rhɤ riʁ rlɺ roρ rtɹ s'ś s.ʂ s2ς s<š sEֶ sUוּ shʃ siσ sp♠ srɚ ssß su∑ swə t.ʈ t2ϑ
t<ť tSʧ taτ teθ tfθ thþ tm™ tsʦ u"ü u'ú u-ʉ u:ű u^û u`ù un_ uoů upυ uu∪ vOוֹ v^̌ vsʋ vtʌ wtʍ xiξ xx× y"ÿ
y'ý ycʏ ytʎ z!ż z'ź z.ʐ z<ž zcʑ zeζ zhʒ |-ǂ |1ǀ |2ǁ |f| |v̩ ||¶ ~<̴ ~^̃ ~v̰ ~~≈
"""
_SIGNS = {item[:2]: item[2:] for item in _TABLE.split()} | {"bs": "\\", "-h": ""} | {f"{x} ": x for x in "%#^_$"}
_TRIGRAPH = re.compile(r"\\([^\\]{2})")


def decode_trigraphs(text: str) -> str:
    return _TRIGRAPH.sub(lambda match: _SIGNS.get(match[1], match[0]), text)
