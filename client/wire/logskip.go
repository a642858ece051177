package wire

import (
	"encoding/binary"
	"math/bits"
)

// Most of an entry is payload that the worker only steps over, which it does a word of eight bytes at a time.
// A mask has the lowest bit of a byte set for each byte of a word that it marks.
const (
	wordBytes = 8
	everyByte = 0x0101010101010101
)

// bytesEqualTo marks the bytes of a word that are c.
func bytesEqualTo(word uint64, c byte) (mask uint64) {
	const lowBits = 0x7f * everyByte
	differs := word ^ uint64(c)*everyByte
	// Adding lowBits carries into the top bit of each byte that has one of them set.
	return ^(differs&lowBits + lowBits | differs) >> 7 & everyByte
}

// valueLen is the length of the JSON value at the start of b.
func valueLen(b []byte) int {
	for i, c := range b {
		switch c {
		case '"':
			return i + stringLen(b[i:])
		case '{', '[':
			return i + nestedLen(b[i:])
		case ',', '}', ']', ' ', '\t', '\r', '\n':
			return i
		}
	}
	return len(b)
}

// stringLen is the length of the JSON string at the start of b, with its quotes.
func stringLen(b []byte) int {
	for i := 1; i < len(b); i++ {
		if i+wordBytes <= len(b) {
			word := binary.LittleEndian.Uint64(b[i:])
			stops := bytesEqualTo(word, '"') | bytesEqualTo(word, '\\')
			i += min(bits.TrailingZeros64(stops)/8, wordBytes-1)
		}
		switch b[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
	return len(b)
}

// nestedLen is the length of the JSON object or array at the start of b.
func nestedLen(b []byte) int {
	depth, inString := 1, false
	for i := 1; i < len(b); {
		i, depth, inString = skipPlainWords(b, i, depth, inString)
		for end := min(i+wordBytes, len(b)); i < end; i++ {
			switch c := b[i]; {
			case c == '"':
				inString = !inString
			case c == '\\':
				i++
			case inString:
			case c == '{' || c == '[':
				depth++
			case c == '}' || c == ']':
				depth--
				if depth == 0 {
					return i + 1
				}
			}
		}
	}
	return len(b)
}

// skipPlainWords goes on from i up to a word that holds an escape, or in which the depth may fall to zero.
func skipPlainWords(b []byte, i, depth int, inString bool) (int, int, bool) {
	// quoted marks the bytes that lie in a string. Between words it marks all or none.
	var quoted uint64
	if inString {
		quoted = everyByte
	}
	for ; i+wordBytes <= len(b); i += wordBytes {
		word := binary.LittleEndian.Uint64(b[i:])
		// The product has in each byte the number of quotes up to there, which is odd inside a string.
		inside := (bytesEqualTo(word, '"')*everyByte ^ quoted) & everyByte
		// One bit turns square brackets into curly ones.
		curly := word | ('{'^'[')*everyByte
		opens, closes := countOf(bytesEqualTo(curly, '{')&^inside), countOf(bytesEqualTo(curly, '}')&^inside)
		if closes >= depth || bytesEqualTo(word, '\\') != 0 {
			break
		}
		depth, quoted = depth+opens-closes, inside>>56*everyByte
	}
	return i, depth, quoted != 0
}

func countOf(mask uint64) int { return int(mask * everyByte >> 56) }
