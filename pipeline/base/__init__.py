"""What every other package needs: errors, notices, stamps and the clock."""
