package jit

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"slices"
)

// entryFormat starts each cache entry and is part of each key. An entry is:
//
//	entryFormat | SHA-256 of the key and the rest | the symbols, as a line of JSON | the code
const entryFormat = "goccl jit 2\n"

func encodeEntry(k key, o *object) []byte {
	symbols, _ := json.Marshal(o.symbols) // strings always encode
	body := slices.Concat(symbols, []byte("\n"), o.code)
	return slices.Concat([]byte(entryFormat), checksum(k, body), body)
}

// decodeEntry returns nil unless entry is whole and was written for this key.
func decodeEntry(k key, entry []byte) *object {
	rest, ok := bytes.CutPrefix(entry, []byte(entryFormat))
	if !ok || len(rest) < sha256.Size {
		return nil
	}
	sum, body := rest[:sha256.Size], rest[sha256.Size:]
	if !bytes.Equal(sum, checksum(k, body)) {
		return nil
	}
	symbols, code, _ := bytes.Cut(body, []byte("\n"))
	o := &object{code: bytes.Clone(code)} // a copy is aligned, as an ELF image should be
	if json.Unmarshal(symbols, &o.symbols) != nil {
		return nil
	}
	return o
}

func checksum(k key, body []byte) []byte {
	h := sha256.New()
	h.Write(k[:])
	h.Write(body)
	return h.Sum(nil)
}
