package cudrv

import _ "embed" // for Header

// Header is the text of the declarations, for tests that build C against them.
//
//go:embed abi.h
var Header string
