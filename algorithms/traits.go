package algorithms

// Traits is what an algorithm declares about itself, so that nothing above it needs to know its
// name. Package check holds it to them. The zero value runs on any job, and combines in any order.
type Traits struct {
	OneNode    bool // it refuses jobs of several nodes
	EqualNodes bool // it refuses jobs of one node, and nodes of unequal sizes
	// RankOrder says that it combines in rank order, floats of 16 and 8 bits in float32 with one rounding.
	// All such algorithms give the same bits.
	RankOrder bool
	// Switch says that an NVSwitch does its arithmetic. It refuses what a switch lacks, and its bits
	// may differ from run to run.
	Switch bool
	// Float8 says that it allows for 8-bit floats, whose partial results are four times their size. A
	// program's algorithm is not offered them without it. The built-in ones need not say so.
	Float8 bool
}

// TraitsOf returns the result of an algorithm's method Traits() Traits, if it has one.
func TraitsOf(a Algorithm) Traits {
	if declared, ok := a.(interface{ Traits() Traits }); ok {
		return declared.Traits()
	}
	return Traits{}
}
