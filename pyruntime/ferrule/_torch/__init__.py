"""The one home of torch's private names, which any release of torch may change."""
