"""Templates on which snug must agree with Jinja2. After a change, run record_jinja.py."""

import itertools

CONTEXT = {
    "texts": [
        "",
        " \t padded \r\n",
        "\u00a0\u3000wide\u2003gaps\x1f\u0085\u200b",
        "Straße ǆem ﬁn İs ΟΔΟΣ ΣΑΣ.",
        "👩‍👩‍👧 e\u0301 日本語のテキストは十六文字より長くなります 𝒳",
        'it\'s "both" \\ \x00\x08\x0c\x7f\u00ad\u2028\U000e0001 <a&b>',
        "don't-stop (me) a1b",
        "a,b,,c,\n\nline\r\nlast\n",
        "{{ 1 }} {% if %} %s {} <|end|>",
        "42",
    ],
    "values": [None, True, False, 0, -7, 2.0, 1e16, 1.5e-5, 0.1, "", "a", [], [1, [2]], {}, {"k": None}],
    "people": [{"name": "bo", "age": 30}, {"name": "Cy", "age": 4}, {"name": "Al", "age": 30, "pet": {"kind": "cat"}}],
    "messages": [
        {"role": "system", "content": " Be brief.\n"},
        {"role": "user", "content": [{"type": "text", "text": "Tide at Cádiz?"}, {"type": "image"}]},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"function": {"name": "tide", "arguments": {"port": "Cádiz", "days": [1, 2.5]}}}],
        },
        {"role": "tool", "content": '{"high": "06:10"}'},
        {"role": "assistant", "content": "<why>\nlooked it up\n</why>\n\nAt ten past six."},
    ],
    "schema": {
        "type": "object",
        "properties": {
            "port": {"type": "string", "enum": ["Cádiz", "Brest"]},
            "days": {"type": "array", "items": {"type": "number"}},
            "extra": {"type": "object", "properties": {}},
        },
        "required": ["port"],
    },
}


def lines(text):
    return text.strip().split("\n")


def for_each(name, collection, expressions):
    return [f"{{% for {name} in {collection} %}}{{{{ [{line}] }}}};{{% endfor %}}" for line in lines(expressions)]


ON_TEXTS = r"""
t, t|length, t[0], t[-1], t[17], t[99], t|first, t|last, t|list|length
t[1:], t[:-2], t[3:20], t[::-1], t[-3::-2], t[5:2], t[-99:99:7], t|reverse
t|trim, t.lstrip(), t.rstrip(), t.strip('a, \n𝒳'), t|trim('4'), t.strip('')
t.split(), t.split(none, 1), t.rsplit(none, 1), t.split(','), t.split(',', 2), t.rsplit(',', maxsplit=1)
t.splitlines(), t.splitlines(true), t.partition(' '), t.rpartition(' ')
t|upper, t|lower, t|capitalize, t|title, t.title()
t.replace(',', '--'), t.replace('', '.'), t.replace('', '.', 2), t|replace(' ', 0, 1)
t.find('a'), t.rfind('a'), t.find('a', 3), t.find(' ', -9, -1), t.count(','), t.count(''), 'a' in t, '' in t
t.startswith(('a', ' ')), t.endswith('\n'), t.startswith('b', 2), t.removeprefix('a,'), t.removesuffix('2')
t.isdigit(), t.isalpha(), t.isalnum(), t.isspace(), t is lower, t is upper, t < 'b', t|int, t|float(-1)
t|tojson, t|tojson(ensure_ascii=true), {t: t}|tojson
t|indent, t|indent(2, true), t|indent('>', blank=true)
t|e ~ '', ('<'|safe + t + '>') ~ '', '<'|safe ~ t, (t|safe|trim + '&')|e ~ ''
'%s|%6.3s|%-4s|%r' % (t, t, t, t), '{}{{}}{x}'.format(t, x=t), '-'.join(t), t * 2
"""

ON_VALUES = """
v, v|string, v ~ '', v|tojson, not v, v or 'or', v and 'and', v|default('d'), v|d('d', true)
v is none, v is defined, v is boolean, v is integer, v is float, v is number, v is true, v is false
v is string, v is mapping, v is iterable, v is sequence, v is callable, v is sameas false, v is sameas none
v == 0, v == 1, v != '', v == [], v in [2, 'a'], v == nothing, v|int(9), v|float
v.k, v['k'], v[0], v[-1], v[none], v.items is defined, v['items'] is defined, v.strip is defined
"""

EXPRESSIONS = r"""
1 + 2 * 3 - 4, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, 1 ~ 2 * 3, -3|abs, not 1 == 2, +true, 1 - -1
7 // 2, -7 // 2, 7 // -1, 7 % -3, -7 % 3, 7 / 2, 4 / 2, -7.5 // 2, -7.5 % 2, true + true
0x1F, 0b11, 0o17, 1_000, 1e3, 2.5E-7, 123456789012345678.0, 1e15, 0.0001, -0.0, 9223372036854775807
1 < 2 < 3, 3 > 2 > 2, 2 >= 2.0, [1, 2] < [1, 3], [1] <= [1, 0], (1,) == [1], {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
1 if 0, 1 if 0 else 2 if 0 else 3, 0 and nothing.x, 1 or nothing.x, 1 not in [2], 'a' in {'a': 1}, 1 in nothing
'a' "b", '\x41\u00e9\U0001F600\101\0\q\'\"\\\a', "}} %} #}", (), (1,), (1, 2,), [1,], {'a': {'b': 1}}
[1] + [2], (1,) + (2,), [0] * 3, 2 * 'ab', 'a' * -1, [[1, 2]].0.1, [1, 2, 3][true], [1, 2, 3][::-2], (1, 2)[1:]
{1: 'a', 1.0: 'b', true: 'c', none: 1, (1, 2): 3}, {2: 1, none: 2, false: 3, 1.5: (1,)}|tojson
nothing|length, nothing|list, nothing|trim, nothing ~ 1, nothing == nothing, nothing is iterable, nothing|items|list
nothing is sequence, nothing|join, nothing|first, none|map('upper')|list, none|selectattr('a')|list
range(3)|list, range(5, 0, -2)|list, range(2, 2)|list, range(9)[-1], range(9)[2:4]|list, range(4)|length
dict(a=1), dict({'a': 1}, b=2), dict([('a', 1)]), namespace({'a': 1}, b=2).a, namespace().a
schema.get('type'), schema.get('x'), schema.get('x', 1), schema.keys()|list, people[0].values()|list
people[0].items()|list, people[0]|items|list, people[0]|length, people[0]|first, people[0]|last, people[0].copy()
{'items': 1}.items is mapping, {'items': 1}.items is callable, {'items': 1}['items'], [1].append is defined
schema|tojson(indent=2), [[], {}]|tojson(indent=0), [1]|tojson(indent='\t')
schema|tojson(separators=(',', ':'), sort_keys=true), ['inf'|float, '-inf'|float, 'nan'|float]|tojson
people|map(attribute='name')|join(', '), people|map(attribute='pet.kind', default='-')|list, people|join('/', 'age')
['a b']|map('replace', ' ', '_')|map('upper')|list, [[1, 2]]|map(attribute='1')|list, people|sum(attribute='age')
people|selectattr('pet')|list, people|rejectattr('age', 'equalto', 30)|list, people|selectattr('pet', 'undefined')|list
range(7)|select('odd')|list, range(7)|reject('divisibleby', 3)|list, values|select|list, range(4)|select('>=', 2)|list
range(4)|select('in', [1, 2])|list, 2 is even, 2 is not lt 1, 1 is in [1], 1 is ne(1), 'yes' if []|select else 'no'
people|sort(attribute='age,name'), people|sort(true, attribute='age'), ['b', 'C', 'a']|sort(case_sensitive=true)
{'b': 1, 'C': 0, 'a': 2}|dictsort, {'b': 1, 'a': 2}|dictsort(by='value', reverse=true), ['a', 'A', 1]|unique|list
[2, 9, 4]|max, ['b', 'A']|min, people|max(attribute='age'), []|min, [1, 2]|reverse|list, [[1], [2]]|sum(start=[])
[1, 2, 1].count(1), [1, 2].index(2), 'abcb'.index('b'), 'abcb'.rindex('b'), []|last
' -12 '|int, '3.9'|int, 'ff'|int(base=16), -3.9|int, '+1e2'|float, 2.675|round(2), 2.5|round, 2.11|round(1, 'ceil')
'%03d|%+.2f|%x|%5s|%%|%e' % (7, 1.005, 255, none, 1), '%s-%s'|format(1, [2]), '%(a)s' % {'a': 1}, '{1}{0}'.format(1, 2)
strftime_now('%d %b %Y'), strftime_now('%A, %B %-d, %H:%M:%S é'), strftime_now(''), strftime_now is defined
"""

STATEMENTS = """
{% for x in 'abc' %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}{% endfor %}
{% for x in range(6) if x is odd %}{{ loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}{% endfor %}
{% for x in [1, 1, 2, 1] %}{{ loop.changed(x) }}{% endfor %}{{ loop is defined }}{{ x }}
{% for x in [] %}a{% else %}b{% endfor %}{% for x in nothing %}a{% else %}c{% endfor %}
{% for x in [1] %}{% break %}{% else %}broke{% endfor %}{% for x in [1] %}{% continue %}{% else %}skipped{% endfor %}
{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x > 3 %}{% break %}{% endif %}{{ x }}{% endfor %}
{% for x in 'ab' %}{% for y in [] %}{% else %}{{ loop.index }}{% break %}{% endfor %}{{ x }}{% endfor %}
{% for a, (b, c) in [(1, 'xy')] %}{% set outer = loop %}{% for d in 1, 2 %}{{ outer.index, c }}{% endfor %}{% endfor %}
{% for x in [1, [2, [3]]] recursive %}{{ loop(x) if x is iterable else (x, loop.depth) }}{% endfor %}
{% set n = 0 %}{% for x in 'ab' %}{{ n }}{% set n = n + 1 %}{{ n }}{% endfor %}{{ n }}
{% if true %}{% set a, b = 1, 2 %}{% endif %}{{ a + b }}{% set texts = texts[:1] %}{{ texts }}
{% set ns = namespace(n=0) %}{% for x in range(4) %}{% set ns.n = ns.n + x %}{% endfor %}{{ ns.n }}{{ ns['n'] }}
{% set ns = namespace() %}{% set ns.me = ns %}{% set ns.t %}text{% endset %}{{ ns.me.me.t }}
{% set a | trim | upper %} x{% set inner = 1 %} {% endset %}[{{ a }}{{ inner }}]
{% filter replace('a', 'b') | upper %}a{{ 1 }}{% endfilter %}
{% set a = 1 %}{% with a = 2, b = a %}{{ a, b }}{% endwith %}{{ a, b }}
{% generation %}{% set a = 1 %}said{% endgeneration %}{{ a }}
{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(c=3, a=2) }}{{ m()|length }}
{% macro m() %}{{ late }}{{ x }}{{ other() }}{% endmacro %}{% macro other() %}o{% endmacro %}{% set late = 1 %}{{ m() }}
{% macro m() %}{{ x }}{% endmacro %}{% for x in 'a' %}[{{ m() }}]{% endfor %}
{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(60) }}
{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(1, 2, z=3) }}{{ m() }}
{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% for x in 'a' %}{% call(n) m() %}{{ n, x }}{% endcall %}{% endfor %}
{% set g = [1, 2, 3]|select %}{{ g|first }}{{ g|list }}{{ g|list }}
{% if false %}{{ 1|unheard_of }}{% endif %}{% set naïve = 1 %}{{ naïve }}{% if 1: %}colon{% endif %}
a { b } c }} %} #} {{ {'a': {'b': 1}}}} {#- {{ #} {##} {
"""

LAYOUTS = [
    "",
    "\n",
    "a\n\n",
    "a\r\nb\rc\r\n",
    "{% if true %}\r\n  x\r\n  {% endif %}\r\n{{ 'one\r\ntwo\\\nthree' }}",
    "  {% if true %}  {% endif %}  {# c #}\n\u3000{% if true %}x{% endif %}\n  ",
    "a\n  {% raw %}\n {{ b }} {% if %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    "{{\n  1\n  +\t2\n}}",
    "{{ " + " + ".join(["'a'"] * 150) + " }}",
    "{% if 0 %}" + "{% elif 0 %}" * 120 + "{% else %}last{% endif %}",
    """\
{%- macro describe(node, depth=0) -%}
  {%- if node.enum -%}
    {{ node.enum | map('tojson') | join(' | ') }}
  {%- elif node.type == 'array' -%}
    {{ describe(node['items']) }}[]
  {%- elif node.properties is mapping -%}
    {{ '{\\n' }}
    {%- for name, child in node.properties.items() %}
{{ '  ' * (depth + 1) ~ name ~ ('?' if name not in node.required) }}: {{ describe(child, depth + 1) }}
    {% endfor -%}
    {{ '  ' * depth + '}' }}
  {%- else -%}
    {{ node.type }}
  {%- endif -%}
{%- endmacro %}
tide{{ describe(schema) }}
{% for turn in messages %}
  {% if turn.role != 'tool' or messages[loop.index0 - 1].role != 'tool' %}
<{{ turn.role }}>
  {% endif %}
  {% if turn.content is string %}
    {{- turn.content.split('</why>')[-1].lstrip('\\n') | trim }}
  {% elif turn.content %}
    {{- turn.content | selectattr('type', 'eq', 'text') | map(attribute='text') | join }}
  {% endif %}
  {% for request in turn.tool_calls %}
    {{- request.function.name }}({{ request.function.arguments | tojson }}) {{ request.function.arguments }}
  {% endfor %}
{% endfor %}
""",
]

TAGS = [
    f"{{{opener}{left} {body} {right}{closer}}}"
    for opener, body, closer in (("%", "set a = 1", "%"), ("#", "note", "#"), ("{", "1", "}"))
    for left, right in itertools.product(("", "-", "+"), repeat=2)
    if (closer, right) != ("}", "+")
]
WHITESPACE = [f" {tag}\n\t{tag}\n\n x {tag} \n\u00a0{tag}{tag}\n{tag}\n" for tag in TAGS]

TEMPLATES = [
    *for_each("t", "texts", ON_TEXTS),
    *for_each("v", "values", ON_VALUES),
    *(f"{{{{ {line} }}}}" for line in lines(EXPRESSIONS)),
    *lines(STATEMENTS),
    *LAYOUTS,
    *WHITESPACE,
]

FAULTY_EXPRESSIONS = """
nothing.x ; nothing[0] ; nothing() ; nothing + 1 ; 'a' + nothing ; nothing < 1 ; nothing|tojson ; nothing|int
'a' + 1 ; 'a' + none ; [1] + (1,) ; 1 < 'a' ; -'a' ; 1 / 0 ; 1 // 0 ; 1 % 0 ; 1 in 'a' ; 1 in none
2 * {} ; values[0][1:]
none|length ; 1|list ; [1]|items|list ; [1]|select|length ; [1]|select|tojson ; [1, 'a']|sort ; {[1]: 2}
'a'.split('') ; 'a'.index('b') ; ','.join([1]) ; 'a'|trim(1, 2) ; 'a'|trim(x=1) ; 'a'.replace('a') ; 'a'.unheard_of()
[1].append(2) ; {}.update({}) ; {'a': 1}.pop('a') ; 1|unheard_of ; 1 is unheard_of ; 1() ; texts[::0]
range(100001) ; range(1, 2, 0) ; '%s %s' % 1 ; '%s' % (1, 2) ; '{'.format() ; '{}'.format() ; raise_exception('no')
1 + ; (1 ; [1 2] ; 'a ; '\\x4' ; a b ; a. ; $ ; } ; dict(a=1, 2) ; 0x ; 0b2
"""

FAULTY_STATEMENTS = """
{% if 1 %} ; {% endif %} ; {% for x in 'a' %}{% endif %} ; {% break %} ; {% unheard_of %} ; {# a ; {% raw %}a ; {{ 1
{% set 1 = 2 %} ; {% set a, b = [1] %} ; {% set schema.a = 1 %} ; {% for x in none %}{% endfor %} ; {% include 'a' %}
{% macro m() %}{% endmacro %}{{ m(1) }} ; {% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}
{% for x in 'a' %}{{ loop([]) }}{% endfor %} ; {% for x in 'a' %}{{ loop.cycle() }}{% endfor %}
"""

FAULTY = [
    *(f"{{{{ {source} }}}}" for line in lines(FAULTY_EXPRESSIONS) for source in line.split(" ; ")),
    *(source for line in lines(FAULTY_STATEMENTS) for source in line.split(" ; ")),
]
