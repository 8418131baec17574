// Puppet is the scripted probe target of package puppet, as a program for test images.
package main

import "github.com/sonde/sonde/internal/puppet"

func main() { puppet.Main() }
