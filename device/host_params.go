package device

import (
	"bytes"
	"debug/elf"
	"strings"
)

// hostParamSizes returns the sizes of each kernel's parameters, by its symbol. Package jit exports
// them as SYMBOL_sizes: 32-bit words, ended by a zero.
func hostParamSizes(code []byte) map[string][]int {
	file, err := elf.NewFile(bytes.NewReader(code))
	if err != nil {
		return nil
	}
	symbols, _ := file.DynamicSymbols() // without them, only the total is checked
	all := map[string][]int{}
	for _, s := range symbols {
		kernel, ok := strings.CutSuffix(s.Name, "_sizes")
		if !ok || int(s.Section) >= len(file.Sections) {
			continue
		}
		section := file.Sections[s.Section]
		start := s.Value - section.Addr + section.Offset
		if start > uint64(len(code)) || s.Size > uint64(len(code))-start {
			continue
		}
		all[kernel] = []int{}
		for words := code[start:][:s.Size]; len(words) > 4; words = words[4:] {
			all[kernel] = append(all[kernel], int(file.ByteOrder.Uint32(words)))
		}
	}
	return all
}
