package outside

const module, checkout = "github.com/goccl/goccl", "../.."

// getCheckout stands in for go get and go mod tidy in a new module, with the checkout in place of
// the network. It copies goccl's requirements: to work them out, go would read the go.mod of
// modules that no build fetches, and that a new module cache therefore lacks.
const getCheckout = `name=$(go list -m)
cat "$CHECKOUT/go.mod" >go.mod
cat "$CHECKOUT/go.sum" >go.sum
go mod edit -module "$name" -require ` + module + `@v0.0.0 -replace ` + module + `="$CHECKOUT"`
