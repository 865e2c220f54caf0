# Uzbek, in the Latin alphabet of 1995 with U+0027 for every apostrophe.
letters:
  "[‘’ʻʼ`´]": "'"
  # Cyrillic letters whose spelling depends on their neighbours.
  "ўъ": "o'"
  "сҳ": "s'h"
  "[ъь](?=[еёюя])": ""
  "ь(?=о)": "y"
  "(?<![бвгджзйклмнпрстфхцчшщқғҳ])е": "ye"
  "(?<=[аеёиоуўэюя])ц": "ts"
  "а": "a"
  "б": "b"
  "в": "v"
  "г": "g"
  "ғ": "g'"
  "д": "d"
  "е": "e"
  "ё": "yo"
  "ж": "j"
  "з": "z"
  "и": "i"
  "й": "y"
  "к": "k"
  "қ": "q"
  "л": "l"
  "м": "m"
  "н": "n"
  "о": "o"
  "п": "p"
  "р": "r"
  "с": "s"
  "т": "t"
  "у": "u"
  "ў": "o'"
  "ф": "f"
  "х": "x"
  "ҳ": "h"
  "ц": "s"
  "ч": "ch"
  "ш": "sh"
  "щ": "sh"
  "ъ": "'"
  "ы": "i"
  "ь": ""
  "э": "e"
  "ю": "yu"
  "я": "ya"

number_words:
  units: [nol, bir, ikki, uch, to'rt, besh, olti, yetti, sakkiz, to'qqiz]
  tens: [o'n, yigirma, o'ttiz, qirq, ellik, oltmish, yetmish, sakson, to'qson]
  scales: {1000000000000: trillion, 1000000000: milliard, 1000000: million, 1000: ming, 100: yuz}
  bare: [100, 1000]
  ordinal: [["(?<=[aeiou])$", nchi], ["$", inchi]]

names:
  month:
    "1": yanvar
    "2": fevral
    "3": mart
    "4": aprel
    "5": may
    "6": iyun
    "7": iyul
    "8": avgust
    "9": sentabr
    "10": oktabr
    "11": noyabr
    "12": dekabr

numbers:
  - ['(?<=[^\W\d_])-?(?=[0-9])', " "]
  - ['(?<![^\s(])[-−](?=[0-9])', "minus "]
  - ['(?<=[0-9])[–—](?=[0-9])', "-"]
  # Thousands, set apart by spaces, or by marks that cannot be a decimal comma. A telephone
  # number has groups of other lengths too, or the country's code.
  - ['(?<![0-9.,])(?<![0-9]\s)(?!(?<=\+)998)[1-9][0-9]{0,2}(?:(?:\s[0-9]{3})+(?!\s[0-9])|(?:[.,][0-9]{3}){2,}|[.,]000)(?![0-9])', "{0:joined}"]
  - ['(?<![^\s(])\+(?=[0-9])', "plyus "]
  - ['\$\s?([0-9]+(?:[.,][0-9]+)?(?: (?:ming|million|milliard)\b)?)', "{1} dollar"]
  # Times and dates: 12:30 and 01.09.1991.
  - ['(?<![0-9])0?([0-9]{1,2}):([0-9]{2})(?![0-9])', "{1} {2}"]
  - ['(?<![0-9])(0?[1-9]|[12][0-9]|3[01])[./]0?([1-9]|1[0-2])[./]([12][0-9]{3})(?![0-9])(?:[- ]yil)?', "{1:ordinal} {2:month} {3:ordinal} yil"]
  - ['(?<=[0-9])[:/](?=[0-9])', " "]
  - ['(?<![0-9.,])([0-9]+)[.,]([0-9]+)(?![.,]?[0-9])', "{1} butun {2}"]
  - ['(?<![0-9])([0-9]+)-?(?:i?n)?chi', "{1:ordinal}"]
  - ['(?<=[0-9]) (?=ta(?:dan|si|ga|da|ni|cha)?\b(?!''))', ""]
  - ['(?<![0-9])1-?ta(?=(?:dan|si|ga|da|ni)?\b)', "bitta"]
  # An ending joins its number: 5ta, 10-dan.
  - ['(?<![0-9])([0-9]+)-?((?:ta(?:cha|si|lik)?|lik|lab|lar)?(?:gacha|ga|dagi|dan|da|ning|ni)?\b)(?<=[a-z])', "{1:cardinal}{2}"]
  # A hyphen stands for the ordinal ending: 5-sinf. Cyrillic leaves it out of years and dates.
  - ['(?<![0-9])([0-9]+)-(?=[^\W\d_])', "{1:ordinal} "]
  - ['(?<![0-9])((?:1[0-9]|20)[0-9]{2}) (?=yil(?!lik))', "{1:ordinal} "]
  - ['(?<![0-9])([0-9]{1,2}) (?=(?:yanvar|fevral|mart(?!a)|aprel|may(?![dm])|iyun|iyul|avgust|sent[y]?abr|okt[y]?abr|noyabr|dekabr))', "{1:ordinal} "]
  - ['(?<=[0-9])(?=[^\W\d_])', " "]
  - ['(?<=[0-9])[.,](?=[0-9])', "{0} "]
  - ['[0-9]+', "{0:cardinal}"]

symbols:
  - ['[«»“”„"]', ""]
  - ['%', " foiz"]
  - ['\$', " dollar"]
  - ['€', " yevro"]
  - ['°C?', " daraja"]
  - ['№', " raqam "]
  - ['&', " va "]
  - ['…', "..."]
  # A dash is a pause, which a comma marks too, unless it opens a line or follows a stop.
  - ['(^|[,.!?:;])(?:\s*[—–]-*|(?:^|\s+)-(?!\S))+', '\1 ']
  - ['(?<!\s)(?:\s*[—–]-*|\s+-(?!\S))+', ", "]

sure:
  # A long number without spaces may be a telephone's, unless it is round. 1,500 may be a decimal.
  - '(?:[-−+]|\$\s?)?(?:[1-9][0-9]{0,2}(?:(?:\s[0-9]{3}){1,4}|(?:[.,][0-9]{3}){2,4}|[.,]000)|0|[1-9][0-9]{0,5}|[1-9][0-9]{0,11}000)(?:[.,][0-9]{1,2})?(?:\s?(?:[%$€]|°C?))?(?:ta|ga|da|ni|chi|dan|lik|lab|lar|[a-z'']{4,20})?'
  - '[1-9][0-9]?[-–][1-9][0-9]?(?:ta)?'
  - '(?:[01]?[0-9]|2[0-3]):[0-5][0-9](?:da|ga|dan|gacha)?'
  - '&'

unsure:
  - '\+998(?: ?[0-9])*|(?<![0-9])[0-9]{1,9}\s(?![0-9]{3}(?![0-9]))[0-9]+|(?<![0-9])[0-9]{4,9}\s[0-9]+'
  - '[0-9]{1,9} ?(?:[ksm]?m|[km]?g|ml|mln|mlrd|kv)\b(?!'')|[0-9]{4}[- ]y\.'

numerals: '\b[IVX](?:[IVX]+\b|(?=[ -](?:asr|bob)))'
