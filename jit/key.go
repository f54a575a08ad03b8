package jit

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

type key [sha256.Size]byte

func (k key) String() string { return hex.EncodeToString(k[:]) }

// digest hashes lists of strings with their lengths, so that moving a boundary changes the result.
func digest(lists ...[]string) key {
	h := sha256.New()
	for _, list := range lists {
		for _, s := range list {
			fmt.Fprintf(h, "%d:%s", len(s), s)
		}
		fmt.Fprint(h, ";")
	}
	return key(h.Sum(nil))
}
