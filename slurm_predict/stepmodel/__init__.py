"""The site's model of a training step: measurements, curves, trees and interpolation."""
