#!/bin/sh
# Has espeak-ng say four keywords in eight voices at three speeds, into the folder given.
set -eu
mkdir -p "$1"
for word in yes no stop go; do
    for voice in m1 m2 m3 m4 f1 f2 f3 f4; do
        for speed in 130 170 210; do
            espeak-ng -v "en-us+$voice" -s "$speed" -w "$1/$word-$voice-$speed.wav" "$word"
            echo "$word" > "$1/$word-$voice-$speed.txt"
        done
    done
done
