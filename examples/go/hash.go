package main

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/gowebpki/jcs"
)

const largestExactInteger = 1<<53 - 1

// Arguments with these names are left out at any depth, so that a rotated credential does not
// make a retry look like another request.
var credentials = strings.Fields(`
	accesstoken apikey apisecret apitoken authorization authtoken awssecretaccesskey
	awssessiontoken bearertoken clientsecret cookie credentials passphrase passwd password
	privatekey proxyauthorization refreshtoken secret secretkey sessiontoken xapikey`)

var separators = strings.NewReplacer("_", "", "-", "")

// RequestHash is the value of effect.request.hash for a call whose arguments are the given JSON
// object. With a key, which is OTEL_EFFECTS_HASH_KEY in Python, it is an HMAC.
func RequestHash(tool string, arguments json.RawMessage, key string) (string, error) {
	form, err := canonicalRequest(tool, arguments)
	if err != nil {
		return "", fmt.Errorf("hashing the arguments of %s: %w", tool, err)
	}
	digest := sha256.New()
	if key != "" {
		digest = hmac.New(sha256.New, []byte(key))
	}
	digest.Write(form)
	return hex.EncodeToString(digest.Sum(nil)), nil
}

// canonicalRequest is the RFC 8785 form of {"args": ..., "tool": ...}.
func canonicalRequest(tool string, arguments json.RawMessage) ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	decoder.UseNumber()
	var args map[string]any
	if err := decoder.Decode(&args); err != nil {
		return nil, err
	}
	request, err := json.Marshal(map[string]any{"args": spell(args), "tool": tool})
	if err != nil {
		return nil, err
	}
	return jcs.Transform(request)
}

// spell drops credentials, and turns an integer that a double would round into text.
func spell(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			if slices.Contains(credentials, separators.Replace(strings.ToLower(name))) {
				delete(value, name)
			} else {
				value[name] = spell(member)
			}
		}
	case []any:
		for i, item := range value {
			value[i] = spell(item)
		}
	case json.Number:
		if !strings.ContainsAny(value.String(), ".eE") {
			n, err := value.Int64()
			if err != nil || n > largestExactInteger || n < -largestExactInteger {
				return value.String()
			}
		}
	}
	return value
}
