library: en

letters:
  "[‘’ʼ`´]": "'"
  "[“”„«»]": '"'

names:
  unit: {$: dollar, £: pound, €: euro}
  cents: {$: " cents", £: "", €: ""}
  small_change: {$: cents, £: pence, €: cents}
  coin: {$: cent, £: penny, €: cent}
  scale: {k: thousand, K: thousand, m: million, M: million, B: billion, bn: billion, T: trillion, tn: trillion}
  part: {"2": half, "3": third, "4": quarter, "5": fifth, "6": sixth, "7": seventh, "8": eighth, "9": ninth}

numbers:
  - ['(?<=[^\W\d_])(?=[0-9])', " "]
  - ['(?<![^\s(])[-−](?=[0-9])', "minus "]
  - ['(?<![^\s(])\.(?=[0-9])([0-9]+)', "point {1:digits} "]
  # Money.
  - ['([$£€])(?=\.[0-9])', "{1}0"]
  - ['([$£€][0-9]+(?:[.,][0-9]+)*) ?([kKmMBT]|[bt]n)\b', "{1} {2:scale}"]
  - ['([$£€])([0-9]+(?:[.,][0-9]+)* (?:thousand|[mb]illion|trillion)\b)', "{2} {1:unit}s"]
  - ['([$£€][0-9][0-9,]*)\.00(?![0-9])', "{1}"]
  - ['([$£€])0\.01(?![0-9])', "one {1:coin}"]
  - ['([$£€])0\.([0-9]{2})(?![0-9])', "{2:count} {1:small_change}"]
  - ['(\$[0-9][0-9,]*)\.01(?![0-9])', "{1} one cent"]
  - ['(([$£€])[0-9][0-9,]*)\.([0-9]{2})(?![0-9])', "{1} {3:count}{2:cents}"]
  - ['([$£€])1(?![.,]?[0-9])', "one {1:unit}"]
  - ['([$£€])([0-9]+(?:[.,][0-9]+)*)', "{2} {1:unit}s"]
  # Fractions, dates and times.
  - ['(?<![0-9/.,])1/([2-9])(?![0-9/])', "one {1:part}"]
  - ['(?<![0-9/.,])([2-8])/([3-9])(?![0-9/])', "{1} {2:part}s"]
  - ['(?<=[0-9])/(?=[0-9])', " "]
  - ['\b(January|February|March|April|May|June|July|August|September|October|November|December) ([1-9]|[12][0-9]|3[01])\b(?![.,:]?[0-9]|\s?%)', "{1} {2:ordinal}"]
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
  - ['(?<=[0-9]):(?=[0-9])', " "]
  - ['(?<=[0-9])[.,](?=[0-9])', "{0} "]
  - ['[0-9]+', "{0:cardinal}"]

symbols:
  - ['%', " percent "]
  - ['&', " and "]
  - ['°[CF]?', " degrees "]
  - ['…', "..."]
  - ['(?<!\s)\s+(?=[,.!?;:](?:\s|$))', ""]

sure:
  # A long number without commas may be a code, unless it is round.
  - '[-−]?(?:0|[1-9][0-9]{0,3}|[1-9][0-9]{0,6}000|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4})(?:\.[0-9]{1,6})?(?:\s?%|°|[ap]m|[a-z]{4,20})?'
  - '\.[0-9]{1,6}%?'
  - '[$£€](?:0|[1-9][0-9]{0,5}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4})(?:\.[0-9]{2})?'
  - '[$£€][1-9][0-9]{0,2}(?:\.[0-9]{1,2})?(?:[kKmMBT]|[bt]n| (?:thousand|[mb]illion|trillion))'
  - '[1-9][0-9]{0,2}(?:,[0-9]{3})?(?:st|nd|rd|th)'
  - "(?:(?:1[1-9]|20)[0-9]0|[2-9]0)'?s"
  - '(?:0?[1-9]|1[0-2]):[0-5][0-9](?:[ap]m)?'
  - '2/3|3/4'
  - '[A-Za-z]{1,20}[1-9][0-9]?|[1-9][DG]'
  - '[A-Za-z]{0,20}&[A-Z]{0,3}'

unsure:
  - '[0-9]{1,9}(?:\s+|\s*[-–]\s+|\s+[-–])[0-9][0-9/]*' # A telephone number, a range, or 1 2/3.
  - '\b(?:[Oo]n [0-9]/[0-9]|No\. ?[0-9]+)'
  - '\b[Aa]n? [$£€][0-9]\S*|[$£€][0-9.,]{1,20}-[a-z]+' # A five-dollar bill.
  - '\b[0-9]{1,2} (?:January|February|March|April|May|June|July|August|September|October|November|December)\b|\b(?:Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec)\.? [0-9]+'
  - '[0-9]{1,2}:00 ?[AaPp]\.?[Mm]\b'
  - '(?<![0-9.,$£€])[0-9][0-9.,]{0,12} ?(?:[kcm]?m|[km]?g|ml|mph|km/h|kmph|lbs?|oz|ft|[kMG]Hz|[KMGT]B|hrs?|mins?|secs?)\b'
  - '\b(?:[Rr]oom|[Ff]light|[Rr]oute|[Hh]ighway) [0-9]{3,4}\b|(?<![0-9,.$£€])10(?!00)[0-9]{2}\b'

numerals: '\b[IVX](?:[IVX]+|(?<=[a-z] V)(?!\.)|(?<=War I)|(?<=Chapter [IX]))\b(?!-)'
