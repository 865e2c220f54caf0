library: en

letters:
  "[‘’ʼ`´]": "'"
  "[“”„«»]": '"'

numbers:
  - ['(?<=[^\W\d_])(?=[0-9])', " "]
  - ['(?<![^\s(])[-−](?=[0-9])', "minus "]
  - ['\$1(?![.,]?[0-9]| (?:thousand|[mb]illion|trillion))', "one dollar"]
  - ['\$1\.([0-9]{2})(?![0-9]| [mb]illion)', "one dollar {1:count} cents"]
  - ['\$([0-9][0-9,]*)\.00(?![0-9])', "{1:count} dollars"]
  - ['\$([0-9][0-9,]*)\.([0-9]{2})(?![0-9]| [mb]illion)', "{1:count} dollars {2:count} cents"]
  - ['\$([0-9]+(?:[.,][0-9]+)*(?: (?:thousand|[mb]illion|trillion)\b)?)', "{1} dollars"]
  - ['£([0-9]+(?:[.,][0-9]+)*(?: (?:thousand|[mb]illion|trillion)\b)?)', "{1} pounds"]
  - ['€([0-9]+(?:[.,][0-9]+)*(?: (?:thousand|[mb]illion|trillion)\b)?)', "{1} euros"]
  - ['(?<![0-9])([0-9]{1,2}):00(?![0-9])', "{1:count} o'clock"]
  - ['(?<![0-9])([0-9]{1,2}):0([0-9])(?![0-9])', "{1:count} oh {2}"]
  - ['(?<![0-9])([0-9]{1,2}):([0-9]{2})(?![0-9])', "{1:count} {2}"]
  # At most nine groups: without a bound, each comma would start a search to the number's end.
  - ['(?<![0-9])([0-9]{1,3}(?:,[0-9]{3}){1,9}|[0-9]+)(?:st|nd|rd|th)\b', "{1:ordinal}"]
  - ['(?<![0-9.])([0-9]{1,3}(?:,[0-9]{3}){1,9}|[0-9]+)\.([0-9]+)(?!\.?[0-9])', "{1:cardinal} point {2:digits} "]
  - ['(?<![0-9])[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])', "{0:cardinal}"]
  # Four digits without a comma are a year far more often than a quantity.
  - ["(?<![0-9])((?:1[1-9]|20)[0-9]0|[2-9]0)'?s\\b", "{1:year}s"]
  - ['(?<=[nrxf]t)ys\b|(?<=(?:gh|ne)t)ys\b', "ies"]
  - ['(?<![0-9])(?:1[1-9]|20)[0-9]{2}(?![0-9]| (?:dollars|pounds|euros)|\s?%)', "{0:year}"]
  - ['(?<=[0-9])(?=[^\W\d_])', " "]
  - ['(?<=[0-9])[.,](?=[0-9])', "{0} "]
  - ['[0-9]+', "{0:cardinal}"]

symbols:
  - ['%', " percent "]
  - ['&', " and "]
  - ['…', "..."]
  - ['(?<!\s)\s+(?=[,.!?;:](?:\s|$))', ""]
