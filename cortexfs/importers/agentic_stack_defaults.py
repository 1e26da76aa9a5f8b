"""Tell what a user wrote from the text that agentic-stack puts in every project."""

import re

from cortexfs.memory.records import derived_id

# The starts of the `derived_id`s of the templates' lines and the example lessons of version 0.13.
_DIGESTS = """
bnnfcnj bppwgcg cgctkrd cmnqzmh cxjcjbs dcdmhbb dcztfcs dnrsnjc dqkzjfj dzdfssj fmhxrdb gbfhmqs
ggnxrrm gjcgppr gsfvmgd htwrjmb jbvpvwx jfdtrkm jhqxbqj jmtmhvw jxxqbzc kbdhmwf kqmbdbn kztprhz
mgbcwqv mjjhsfk nbcmmwf ndqzbqm nhsfsgq nktrwjw nxmszrg pdkzqxs qmqqdjr qnxbrds qsbmfbh qzbxpmt
rdnjjqx rjpwpzf rkkwkcq rrgzjvm rwqtgmw sjnzhhv sjshqzb sjtsjnp sqzthwm stmwncx stnxjsg tbjdzhb
thqcqhb tmcgwsr tmkmjqs tsfznrj tstwmrw twcskvj txcczdr vmkthct vnfnchn vqwnvwn wbwgzjd wpccfnp
wrxnpvr wwvkxqh xcnmwwk xjqrgnm xnpgczr xqbvqvz zbmbgck zkhqrrd zpgbtgr zppzfxm zsjwqbk zsnfkfq
zxnxmrc qhkmnhs kptxvcp qbmnxkq
"""
_DEFAULTS = frozenset(_DIGESTS.split())
_PLACEHOLDER = re.compile(
    r"\s*(?:- (?:\[ \] )?)?(?:_\(.*\)_|_none_|.*: unspecified|<!--.*-->"
    r"|>.*Replace this template.*)?\s*"
)


def is_default(line: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(line)) or derived_id(line)[:7] in _DEFAULTS


def without_defaults(text: str) -> str:
    """Return the sections that the user has filled in, without the template's items and hints."""
    kept = []
    for section in re.split(r"^(?=#+ )", text, flags=re.MULTILINE):
        lines = section.strip().split("\n")
        body = lines[1:] if section.startswith("#") else lines
        if not all(map(is_default, body)):
            # A line such as "**Status:** active" is the template's, but part of the user's entry.
            own = (
                line for line in lines if line[:1] not in "->_<" or not (line and is_default(line))
            )
            kept.append("\n".join(own).strip())
    return "\n\n".join(kept)
