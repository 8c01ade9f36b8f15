"""Values to trees and arrays and back, and the stored names of their types."""
