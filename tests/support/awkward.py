"""Seeded makers of values and constraints that lie on the edges of each operator's syntax."""
# ruff: noqa: SIM905  (as lists, these would take a line for each word)

import fairpack as fp

NUMBERS = [
    *"0 -0 9 09 +9 9.0 9. .5 10 -10 1e1 1E1 1e+1 1e 1.10 1.9 1_0 1__0 _1 1_ 1_0.0 1e1_0".split(),
    *"0x10 0x1p4 0X1P-1 0x.8p1 0x1.p0 0x_1p4 0x1_0p0 0xp1 0x1p 0b11 0o7 10GB 9GB 1,0 --1".split(),
    *"inf -Inf +INF infinity infinit NaN -nan 1e308 1e309 -1e309 1e-400 0x1p1024 0x0p9999".split(),
    *"9007199254740993 9007199254740992 9223372036854775807 9223372036854775808 abc é".split(),
    *["0x1p-99999999999", "0x1.00000000000008001p0", "1", "", " 10", "10 ", "\u0663"],
]
MEASURES = [
    *["16 GiB", "16384 MiB", "17 GB", "900 MiB", "1.5 GHz", "1500 MHz", "70 W", "0.5 kW", "500 W"],
    *["2 GB/s", "1 KiB/s", "1000", "7.5", "true", "false", "ampere", "Volta"],
]
LETTERS = [*"aabbcAB019 _-.]{", "\n", "\t", "\v", "é", "É", "\u0663", "\u212a", "k", "\u03b1", "&"]
PATTERN_PARTS = [
    *"aabbcAB01 _-&~#é.....^^$$||**++??]}k",
    *r"\d \D \w \W \s \S \b \B \A \z \. \- \_ \< \& \n \t \v \x61 \x{e9} \141 \0 \12".split(),
    *r"\pL \p{Lu} \PL \p{Greek} \p{^Ll} \P{^Nd} \p{Any} \Qa.\E \Q\E \Q] (?i) (?s) (?m)".split(),
    *r"(?U) (?-i) (?ii) (?) () {2} {1,} {0,2} {,2} {01} {0} { *? [[:alpha:]] [[:^digit:]]".split(),
]
PATTERN_SLIPS = [
    *r"( ) [ \ \1 \8 \e \C \Z \E \é \u0061 \x6 \x{110000} \x{d800} \p \p{Nope}".split(),
    r"\p{sc=Greek}",
    *r"(?x) (?u) (?-) (?i-) (?=a) (?<!a) (?P<>a) (?P<a.b>a) (?P=n) {2,1} {1001} {1,1000}".split(),
    *r"(a{40}){30} (a{40}){25} \b{start} \p{Alphabetic} [[:nope:]] [] [^] \x{} \p{greek}".split(),
]
CLASS_PARTS = [
    *"ab-^[]&~.é k",
    *r"a-c A-Z 0-9 c-a -- && ~~ \d \W \S \b \] \pL \PL \x{3b1} \101 [:upper:] [:^word:]".split(),
    *r"[:space:] [:punct:] [: \d-z a-\d \x{d000}-\x{dfff} \Q".split(),
]
OPENERS = ["(", "(", "(?:", "(?i:", "(?P<n>", "(?<1>", "(?s-i:"]
TARGETS = [
    *["${node.datacenter}", "${node.class}", "${node.pool}", "${node.unique.name}"],
    *["${attr.unique.a.b}", "${attr.absent}", "${meta.absent}", "${meta.zone}", "${meta.}"],
    *["${node.region}", "${bogus}", "${meta.text", "$meta.text", "meta.text", "a${meta.text}"],
    *["${meta.text}x", "${ meta.text }", "${META.text}", "${meta.text}}", "${}", "$", ""],
]
COMPARISONS = ["=", "==", "is", "!=", "not", "<", "<", "<=", ">", ">="]
SETS = ["set_contains", "set_contains", "set_contains_all", "set_contains_any"]


def number(rng):
    return rng.choice(NUMBERS)


def text(rng):
    return "".join(rng.choices(LETTERS, k=rng.randrange(5)))


def items(rng):
    choices = ["a", "b", "c", " a", "b ", "A", "", "\ta", "\u00a0c", "\u0085b", "\x1fa", "a b"]
    return ",".join(rng.choices(choices, k=rng.randint(1, 4)))


def version(rng):
    segments = rng.choices(
        ["0", "1", "1", "1", "2", "2", "10", "01"], k=rng.choice([1, 2, 3, 3, 4])
    )
    release = rng.choice([".".join(segments), "1.2.0", "1.2"])
    labels = ["-beta", "-beta.1", "-beta.01", "-beta.x", "-beta.2.1", "-1", "-rc1", "beta", "-~a"]
    slips = ["-", "--1", "-beta.-1", "-a_b", "-a..b", ".", "+", " ", ".x", "." + "9" * 20, "-a."]
    suffix = rng.choice(rng.choices([[""], labels, slips], [9, 9, 1])[0])
    return (
        rng.choice([""] * 20 + ["v", "v", "V", " "])
        + release
        + suffix
        + "+b.1" * rng.choice([0, 0, 0, 1])
    )


def version_range(rng):
    signs = ["", "=", "!=", ">", ">=", "<", "<=", "~>", "~>"] * 5 + ["==", "^", "=>"]
    gaps = ["", " ", " ", "\t", "\f"] * 5 + ["\v", "\u00a0"]
    clauses = (rng.choice(signs) + rng.choice(gaps) + version(rng) for _ in range(2))
    return rng.choice([",", " , "]).join(list(clauses)[: rng.choice([1, 1, 2])])


def pattern(rng, depth=0):
    def part():
        match rng.randrange(20):
            case 0:
                return rng.choice(PATTERN_SLIPS)
            case 1 | 2 | 3 | 4:
                inside = "".join(rng.choices(CLASS_PARTS, k=rng.randint(1, 3)))
                return rng.choice(["[", "[", "[^"]) + inside + "]"
            case 5 | 6 if depth < 3:
                return rng.choice(OPENERS) + pattern(rng, depth + 1) + ")"
        return rng.choice(PATTERN_PARTS)

    return "".join(part() for _ in range(rng.randint(1, 3)))


MAKERS = {"number": number, "text": text, "items": items, "version": version, "pattern": pattern}


def constraint(rng):
    key, operators, make = rng.choices(
        [
            ("number", COMPARISONS, number),
            ("text", COMPARISONS, text),
            ("items", SETS, items),
            ("version", ["version", "semver"], version_range),
            ("text", ["regexp"], pattern),
            ("text", ["is_set", "is_not_set"] * 4 + ["contains", "REGEXP"], lambda _: ""),
        ],
        [5, 1, 2, 5, 8, 1],
    )[0]
    targets = TARGETS + [f"${{meta.{name}}}" for name in MAKERS] * 4
    left = rng.choice(targets) if rng.random() < 0.15 else f"${{meta.{key}}}"
    right = rng.choice(targets) if rng.random() < 0.1 else make(rng)
    return fp.Constraint(left, rng.choice(operators), right)
